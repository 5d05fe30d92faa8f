-- One row per operation that can hold others, as the host's can: its time less theirs.
-- Counting up at each start and down at each end gives the depth. The time until the next edge
-- belongs to the span that was last opened at that depth.
with nesting as (
    select
        hash(rank, process, lane) as thread,
        hash(name, kind, phase) as operation,
        start_ns,
        duration_ns
    from events
    where kind <> 'wait' and counts_as_work(is_work) and phase is distinct from 'step'
        and (is_work is null or process is null) and duration_ns > 0
        and rank between $first_rank and $last_rank
),

edges as (
    select thread, start_ns as at_ns, 1::tinyint as change, -duration_ns as tie, operation
    from nesting
    union all
    select thread, start_ns + duration_ns, -1::tinyint, 0, null
    from nesting
    order by thread, at_ns, change, tie
),

slices as (
    select
        operation,
        row_number() over () as position,
        (sum(change) over (rows unbounded preceding))::integer as depth,
        lead(at_ns) over () - at_ns as length_ns
    from edges
),

owned as (
    select
        last_value(operation ignore nulls) over (rows unbounded preceding) as operation,
        length_ns
    from (from slices where depth > 0 order by depth, position)
)

select operation, sum(length_ns)::bigint as self_ns
from owned
group by operation
