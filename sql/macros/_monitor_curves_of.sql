-- A run's monitor readings for drawing: each device's means over `slices` equal stretches of time.
-- Single cores are left out. Readings without a time are placed by their round.
create macro _monitor_curves_of(id, slices) as table
with readings as not materialized (
    select
        name, host, device, coalesce(source, '') as source, value,
        sampled_at is not null as is_timed,
        coalesce(epoch(sampled_at), sample) as x
    from device_samples
    where run_id = id and not regexp_full_match(device, 'cpu\d+') and isfinite(value)
),

extents as (
    select source, is_timed, min(x) as from_x, greatest(max(x) - min(x), 1e-9) as width
    from readings
    group by source, is_timed
),

means as (
    select name, is_timed, host, device, source, avg(x) as x, avg(value) as y
    from readings
    join extents using (source, is_timed)
    where x is not null
    group by name, is_timed, host, device, source, floor((x - from_x) * slices / width)
)

select
    case
        when device like 'gpu%' then 'GPU'
        when device = 'cpu' then 'CPU'
        when device = 'memory' then 'Host'
        else 'Disk'
    end as hardware,
    name, is_timed, host, device, list(x order by x) as x, list(y order by x) as y
from means
group by name, is_timed, host, device, source
