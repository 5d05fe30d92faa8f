-- One row per rank that did any work.
with extents as (
    select
        rank,
        max(last_ns) - min(first_ns) as window_ns,
        sum(calls) filter (kind in ('compute', 'other'))::bigint as compute_spans
    from span_counts
    where kind <> 'wait' and counts_as_work(is_work) and phase is distinct from 'step'
    group by rank
),

totals as (
    select rank, sum(columns('_ns$'))::bigint
    from coverage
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
    coalesce(work_ns, 0) as work_ns,
    coalesce(compute_ns, 0) as compute_ns,
    -- Timings that record only the passes say nothing about transfers.
    if(clock_restarts and not has_transfers, null, coalesce(communication_ns, 0)) as communication_ns,
    coalesce(overlap_ns, 0) as overlap_ns,
    coalesce(copy_ns, 0) as copy_ns,
    coalesce(io_ns, 0) as io_ns,
    compute_spans,
    median_forward_ns,
    median_backward_ns
from extents
cross join traits
left join totals using (rank)
left join passes using (rank)
