-- How busy each GPU was while the job ran, and whether the job used that GPU at all.
with logged_stretches as (
    select run_id, started_at, ended_at from store.phases
    union all
    select run_id, started_at, ended_at from _timed_epochs
),

-- Monitors start before the job and stop after it. A job's record may just stop.
jobs as (
    select
        run_id,
        min(started_at) as started_at,
        if(max(started_at) filter (ended_at is null) >= max(ended_at), null, max(ended_at)) as ended_at
    from logged_stretches
    group by run_id
),

during_the_job as (
    select
        s.*,
        -- An unused GPU shows a few percent now and then, when the driver or a display wakes it.
        bool_or(if(s.name = 'busy_fraction', s.value >= 0.05, s.value > 0))
            over (partition by s.run_id, s.source, s.host, s.device) as used
    from store.device_samples as s
    left join jobs as j using (run_id)
    where s.device like 'gpu%'
        and s.name in ('busy_fraction', 'compute_processes')
        and coalesce(s.sampled_at >= j.started_at, true)
        and coalesce(s.sampled_at < j.ended_at, true)
)

select
    run_id,
    source,
    sample,
    host,
    device,
    sampled_at,
    value as busy_fraction,
    used,
    -- A job that used no GPU left all of them idle.
    used or not bool_or(used) over (partition by run_id) as counts
from during_the_job
where name = 'busy_fraction'
