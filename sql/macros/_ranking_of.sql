-- One row per version and strategy among some schedule runs: the means over its seeds of the
-- columns of `schedule_comparison`. Those that keep the rules come first, then the quickest.
-- run: the run's name, for a schedule that has no seed.
-- seeds: how many seeds the means are over.
-- min_time_s: the least time_s over those seeds, in seconds. NULL for one seed.
-- max_time_s: the greatest, in seconds.
create macro _ranking_of(ids) as table
with plans as (
    select * replace (if(seed is null, run, null) as run)
    from schedule_comparison
    where list_contains(ids, run_id)
    -- Planning again with the same seed gives the same plan.
    qualify 1 = row_number()
        over (partition by experiment, version, strategy, coalesce(seed::varchar, run_id))
)

select
    experiment, version, strategy, method, run,
    nullif(count(distinct seed), 0) as seeds,
    avg(time_s) as time_s,
    if(count(distinct seed) > 1, min(time_s), null) as min_time_s,
    if(count(distinct seed) > 1, max(time_s), null) as max_time_s,
    avg(s_per_sample) as s_per_sample,
    avg(usd_per_sample) as usd_per_sample,
    avg(s_per_microbatch) as s_per_microbatch,
    avg(usd_per_microbatch) as usd_per_microbatch,
    avg(speedup) as speedup,
    bool_and(keeps_rules) as keeps_rules
from plans
group by experiment, version, strategy, method, run
order by keeps_rules desc, if(
    bool_and(avg(plans.s_per_sample) is not null) over (),
    avg(plans.s_per_sample),
    avg(plans.s_per_microbatch)
)
