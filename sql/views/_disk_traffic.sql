-- Bytes that each disk moved between two samples of a disk monitor.
with rates as (
    select
        *,
        epoch(coalesce(
            sampled_at - lag(sampled_at) over series, lead(sampled_at) over series - sampled_at
        )) as interval_s,
        -- A partition's traffic, or a RAID's, is also its disks'. Only the lowest layer counts.
        regexp_matches(
            device, '^(dm-|md\d|loop\d|zram\d)|^(sd|vd|xvd|hd)[a-z]+\d+$|^(nvme|mmcblk).*p\d+$'
        ) as layered
    from _device_samples
    where name in ('read_bytes_per_s', 'written_bytes_per_s') and sampled_at is not null
    window series as (partition by run_id, source, host, device, name order by sampled_at, sample)
)

select
    run_id,
    source,
    host,
    sampled_at,
    if(name = 'read_bytes_per_s', 'read', 'write') as direction,
    -- A long gap means that the monitor was not running.
    value * least(interval_s, 3 * median(interval_s) over (partition by run_id, source, device))
        as bytes
from rates
qualify layered = bool_and(layered) over (partition by run_id, source, host)
