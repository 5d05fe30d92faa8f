-- Stretches of about a second or more in which all the GPUs that a run used on a host were idle.
with rounds as (
    select run_id, host, min(sampled_at) as moment, max(busy_fraction) < 0.05 as idle
    from _gpu_samples
    where counts and sampled_at is not null
    group by run_id, host, source, sample
),

ticks as (
    select
        run_id,
        host,
        moment,
        bool_and(idle) as all_idle,
        coalesce(lead(moment) over series, moment + (moment - lag(moment) over series)) as until,
        -- Idle ticks in a row have seen the same number of busy ones.
        count(*) filter (not bool_and(idle)) over series as stretch
    from rounds
    group by run_id, host, moment
    window series as (partition by run_id, host order by moment)
)

select run_id, host, min(moment) as started_at, max(until) as ended_at
from ticks
where all_idle
group by run_id, host, stretch
having epoch(ended_at - started_at) >= 0.95
