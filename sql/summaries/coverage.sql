-- One row per rank and step (NULL outside steps): the length of the union of each kind of work.
-- This is all the interval arithmetic. Starts and ends cut a rank's time into slices, and a running
-- sum counts the spans that are open in each. The four counts share one integer, so that one sum
-- serves them all, and a step's ordinal rides along in a second.
with work as (
    select
        rank,
        start_ns - zero_ns as start_ns,
        start_ns - zero_ns + duration_ns as end_ns,
        1::bigint << case kind
            when 'communication' then 15 when 'copy' then 30 when 'io' then 45 else 0
        end as counts,
        0 as ordinal
    from events
    join ranks using (rank)
    where kind <> 'wait' and counts_as_work(is_work) and phase is distinct from 'step'
        and rank between $first_rank and $last_rank
),

ordered_windows as (
    select *, (row_number() over (order by rank, step))::integer as ordinal
    from windows
    where rank between $first_rank and $last_rank
),

edges as (
    select
        rank,
        if(sign = 1, start_ns, end_ns) as at_ns,
        sign * counts as counts,
        sign * ordinal as ordinal
    from (from work union all select rank, start_ns, end_ns, 0, ordinal from ordered_windows),
        (values (1), (-1)) as signs (sign)
),

slices as (
    select
        rank,
        lead(at_ns) over in_time - at_ns as length_ns,
        (sum(counts) over in_time)::bigint as counts,
        (sum(ordinal) over in_time)::bigint as ordinal
    from edges
    window in_time as (partition by rank order by at_ns rows unbounded preceding)
),

states as (
    select
        rank,
        ordinal,
        counts & 32767 > 0 as computes,
        counts >> 15 & 32767 > 0 as communicates,
        counts >> 30 & 32767 > 0 as copies,
        counts >> 45 > 0 as does_io,
        sum(length_ns)::bigint as length_ns
    from slices
    where slices.length_ns > 0 and counts > 0
    group by all
)

select
    states.rank,
    step,
    sum(length_ns)::bigint as work_ns,
    sum(if(computes, length_ns, 0))::bigint as compute_ns,
    sum(if(communicates, length_ns, 0))::bigint as communication_ns,
    sum(if(computes and communicates, length_ns, 0))::bigint as overlap_ns,
    sum(if(copies, length_ns, 0))::bigint as copy_ns,
    sum(if(does_io, length_ns, 0))::bigint as io_ns
from states
left join ordered_windows using (ordinal)
group by all
