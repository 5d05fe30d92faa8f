-- What monitors read of each GPU's use while the job ran.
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
)

select
    s.*,
    -- An unused GPU shows a few percent now and then, when the driver or a display wakes it.
    if(s.name = 'busy_fraction', s.value >= 0.05, s.value > 0) as shows_use
from _device_samples as s
left join jobs as j using (run_id)
where s.device like 'gpu%'
    and s.name in ('busy_fraction', 'compute_processes')
    and coalesce(s.sampled_at >= j.started_at, true)
    and coalesce(s.sampled_at < j.ended_at, true)
