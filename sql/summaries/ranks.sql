-- One row per rank, with the reading of its own clock at the run's start.
with extents as (
    select
        rank,
        min(first_ns) as first_ns,
        max(last_ns) as last_ns,
        sum(calls) filter (kind is not null)::bigint as spans,
        list(distinct file) as files
    from span_counts
    where kind is not null or phase = 'step'
    group by rank
)

select
    rank,
    host,
    device,
    stage,
    clock_offset_ns,
    aligned_on,
    min(first_ns - coalesce(shift_ns, 0)) over () + coalesce(shift_ns, 0) as zero_ns,
    spans,
    first_ns,
    last_ns,
    files
from extents
full join rank_facts using (rank)
left join clocks using (rank)
