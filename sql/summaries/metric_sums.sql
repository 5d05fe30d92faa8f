-- Each metric of the runs whose ids are given, in one row, so that lists of runs skip the values.
select
    run_id,
    name,
    count(*) as points,
    arg_min(value, (rank is not null, step, epoch, logged_at, rank, rowid)) as first_value,
    arg_max(value, (rank is null, step, epoch, logged_at, -rank, rowid)) as last_value,
    min(value) filter (isfinite(value)) as min_value,
    max(value) filter (isfinite(value)) as max_value,
    min(step) filter (not isfinite(value)) as diverged_step
from store.metrics
where run_id in (select unnest(?::varchar[]))
group by run_id, name
