-- The epochs whose start and end are known.
select run_id, epoch, started_at, started_at + to_microseconds((duration_s * 1e6)::bigint) as ended_at
from store.epochs
where started_at is not null and duration_s is not null and is_abandoned is not true
