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
    select
        rank,
        case
            when kind = 'wait' or not counts_as_work(is_work) then 'none'
            when kind = 'other' then 'compute'
            else kind
        end::enum('none', 'compute', 'communication', 'copy', 'io') as counts_as,
        $has_loader and loads_data(kind, name) as is_loading,
        start_ns + shift_ns as at_ns,
        at_ns + duration_ns as end_ns
    from events
    join axis using (rank)
    where phase is distinct from 'step'
        and (kind <> 'wait' and counts_as_work(is_work) or $has_loader and loads_data(kind, name))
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
        max(if(counts_as = 'compute', end_ns, null)) over so_far as compute_ns,
        -- These windows are most of the cost, so the planner is told which it can drop.
        if($has_transfers, max(if(counts_as = 'communication', end_ns, null)) over so_far, null)
            as communication_ns,
        if($has_copies, max(if(counts_as = 'copy', end_ns, null)) over so_far, null) as copy_ns,
        if($has_io, max(if(counts_as = 'io', end_ns, null)) over so_far, null) as io_ns,
        if($has_loader, max(if(is_loading, end_ns, null)) over so_far, null) as loading_ns
    from (from work union all by name from bounds order by at_ns)
    window so_far as (rows unbounded preceding)
),

covered as (
    select
        rank,
        opening,
        least(greatest(columns('(compute|communication|copy|io|loading)_ns'), at_ns), next_ns) - at_ns
    from slices
),

between_bounds as (
    select
        rank,
        opening,
        sum(greatest(compute_ns, communication_ns, copy_ns, io_ns)) as work_ns,
        sum(least(compute_ns, communication_ns)) as overlap_ns,
        -- A device that still computes is not waiting. A host's operations are the loader's own.
        sum(greatest(loading_ns - if($has_device_work, compute_ns, 0), 0)) as data_wait_ns,
        sum(columns('^(compute|communication|copy|io)_ns$'))
    from covered
    group by rank, opening
)

select rank, step, sum(columns('^(work|overlap|compute|communication|copy|io|data_wait)_ns'))::bigint
from between_bounds
left join steps_in_order using (rank, opening)
group by rank, step
