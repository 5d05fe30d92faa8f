-- One row per attempt of some runs, to place its points on an axis of time or money.
-- started_s: its start, in seconds since 1970.
-- held_before_s: the seconds that earlier attempts took. Waiting between them does not count.
-- usd_per_s: the price of the run's machines, in US dollars a second.
create macro _clocks_of(ids) as table
select
    run_id, 1 as attempt, null::bigint as first_step,
    epoch(started_at) as started_s,
    0 as held_before_s,
    usd_per_hour / 3600 as usd_per_s
from runs
where run_id in (select unnest(ids))
