-- A run's monitor readings for drawing: each device's means over `slices` stretches of time.
-- Single cores are left out. Readings without a time are placed by their round.
create macro _monitor_curves_of(id, slices) as table
with readings as (
    select
        case
            when device like 'gpu%' then 'GPU'
            when device = 'cpu' then 'CPU'
            when device = 'memory' then 'Host'
            else 'Disk'
        end as hardware,
        name, host, device, source, value,
        sampled_at is not null as is_timed,
        coalesce(epoch(sampled_at), sample) as x
    from device_samples
    where run_id = id and not regexp_full_match(device, 'cpu\d+') and isfinite(value)
),

means as (
    select hardware, name, is_timed, host, device, source, avg(x) as x, avg(value) as y
    from (
        select *, ntile(slices) over (partition by name, host, device, source order by x) as slice
        from readings
        where x is not null
    )
    group by hardware, name, is_timed, host, device, source, slice
)

select hardware, name, is_timed, host, device, list(x order by x) as x, list(y order by x) as y
from means
group by hardware, name, is_timed, host, device, source
