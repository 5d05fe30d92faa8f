-- One row per kernel that is said to outlast the next on its stream, and when that one starts.
-- Dependent launches overlap by some microseconds. One ordered stream is far quicker than
-- a partitioned window.
with in_order as (
    select
        file,
        rank,
        hash(rank, process, lane) as stream,
        start_ns,
        start_ns + duration_ns as end_ns
    from events
    where is_work and category in ('kernel', 'Kernel') and duration_ns > 0
    order by stream, start_ns
),

neighbours as (
    select
        *,
        lead(stream) over () as next_stream,
        lead(start_ns) over () as next_ns,
        lead(end_ns) over () as next_end_ns
    from in_order
)

select file, rank, stream, start_ns, end_ns, next_ns
from neighbours
where next_stream = stream and next_ns > start_ns
    and (end_ns > next_end_ns and end_ns - next_ns > 50_000 or end_ns - next_ns > 1_000_000)
