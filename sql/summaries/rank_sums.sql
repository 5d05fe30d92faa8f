-- One row per rank that did any work.
with counted as (
    select rank, sum(calls) filter (kind in ('compute', 'other'))::bigint as compute_spans
    from span_counts
    where kind <> 'wait' and counts_as_work(is_work) and phase is distinct from 'step'
    group by rank
),

-- Between two steps that are numbered apart lie steps that were not recorded.
steps_in_periods as (
    select
        rank,
        period,
        windows.start_ns + zero_ns as from_ns,
        windows.end_ns + zero_ns as to_ns,
        if(
            step > lag(step) over in_time + 1, greatest(start_ns - lag(end_ns) over in_time, 0), 0
        ) as skipped_ns
    from windows
    join ranks using (rank)
    window in_time as (partition by rank, period order by start_ns)
),

-- A pipeline's stages wait while it fills and drains, so their windows take in whole steps. Else a
-- simulated step would look busier than the same step among several measured ones.
period_windows as (
    select
        rank,
        greatest(work_to_ns, if(has_passes, max(to_ns), null))
        - least(work_from_ns, if(has_passes, min(from_ns), null))
        - if(steps_from = 'numbers', coalesce(sum(skipped_ns), 0), 0) as window_ns
    from periods
    cross join features
    left join steps_in_periods using (rank, period)
    where work_from_ns is not null
    group by rank, period, work_from_ns, work_to_ns, has_passes, steps_from
),

extents as (
    select rank, sum(window_ns)::bigint as window_ns
    from period_windows
    group by rank
),

totals as (
    select rank, sum(columns('_ns$'))::bigint
    from coverage
    group by rank
),

in_steps as (
    select rank, sum(coalesce(data_wait_ns, 0)) / nullif(sum(end_ns - start_ns), 0) as data_wait_fraction
    from windows
    left join coverage using (rank, step)
    group by rank
),

passes as (
    select
        rank,
        median(duration_ns) filter (phase = 'forward') as median_forward_ns,
        median(duration_ns) filter (phase = 'backward') as median_backward_ns
    from events
    where kind = 'compute' and phase in ('forward', 'backward')
    group by rank
)

select
    rank,
    if(has_device_work, 'device', 'host') as basis,
    window_ns,
    if(knows_compute, coalesce(work_ns, 0), null) as work_ns,
    if(knows_compute, coalesce(compute_ns, 0), null) as compute_ns,
    -- Timings that record only the passes say nothing about transfers.
    if(clock_restarts and not has_transfers, null, coalesce(communication_ns, 0)) as communication_ns,
    if(knows_compute, coalesce(overlap_ns, 0), null) as overlap_ns,
    coalesce(copy_ns, 0) as copy_ns,
    coalesce(io_ns, 0) as io_ns,
    case when has_loader
        then coalesce(data_wait_fraction, least(data_wait_ns / nullif(window_ns, 0), 1))
    end as data_wait_fraction,
    compute_spans,
    median_forward_ns,
    median_backward_ns
from extents
join counted using (rank)
cross join features
left join totals using (rank)
left join in_steps using (rank)
left join passes using (rank)
