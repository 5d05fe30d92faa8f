-- One row per rank and step (NULL outside steps): the length of the union of each kind of work.
-- This is all the interval arithmetic. Starts of spans and bounds of steps cut time into slices.
-- No span starts inside a slice, so a kind covers it from its start up to the furthest end so far.
with axis as (
    -- Ranks are laid one after another. One ordered stream is far quicker than a partitioned window.
    select
        rank,
        zero_ns,
        first_ns,
        last_ns,
        (sum(last_ns - first_ns + 1) over (order by rank))::bigint - last_ns as shift_ns
    from ranks
    where rank between $first_rank and $last_rank
),

work as (
    select rank, kind, start_ns + shift_ns as at_ns, at_ns + duration_ns as end_ns
    from events
    join axis using (rank)
    where kind <> 'wait' and counts_as_work(is_work) and phase is distinct from 'step'
),

-- A step's bounds may lie outside the rank's own stretch of the axis, where it does no work.
steps_in_order as (
    select
        rank,
        step,
        2 * row_number() over (order by rank, start_ns, end_ns) as opening,
        list_transform(
            [start_ns, end_ns],
            lambda bound: least(greatest(bound + zero_ns, first_ns), last_ns) + shift_ns
        ) as bounds
    from windows
    join axis using (rank)
),

bounds as (
    select rank, unnest(bounds) as at_ns, unnest([opening, opening + 1]) as latest_bound
    from steps_in_order
),

slices as (
    select
        rank,
        at_ns,
        lead(at_ns) over () as next_ns,
        max(latest_bound) over so_far as opening,
        max(if(kind in ('compute', 'other'), end_ns, null)) over so_far as compute_ns,
        max(if(kind = 'communication', end_ns, null)) over so_far as communication_ns,
        max(if(kind = 'copy', end_ns, null)) over so_far as copy_ns,
        max(if(kind = 'io', end_ns, null)) over so_far as io_ns
    from (from work union all by name from bounds order by at_ns)
    window so_far as (rows unbounded preceding)
),

covered as (
    select
        rank,
        opening,
        least(greatest(columns('(compute|communication|copy|io)_ns'), at_ns), next_ns) - at_ns
    from slices
),

between_bounds as (
    select
        rank,
        opening,
        sum(greatest(compute_ns, communication_ns, copy_ns, io_ns)) as work_ns,
        sum(least(compute_ns, communication_ns)) as overlap_ns,
        sum(columns('_ns$'))
    from covered
    group by rank, opening
)

select rank, step, sum(columns('^(work|overlap|compute|communication|copy|io)_ns'))::bigint
from between_bounds
left join steps_in_order using (rank, opening)
group by rank, step
