-- How busy each GPU was while the job ran, and whether the job used that GPU at all.
with during_the_job as (
    select *, bool_or(shows_use) over (partition by run_id, source, host, device) as used
    from _gpu_readings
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
