-- One row per rank and step, from spans that each name their step. All ranks share its bounds.
with bounds as (
    select
        step,
        list(distinct rank) as members,
        min(start_ns - zero_ns) as start_ns,
        max(start_ns - zero_ns + duration_ns) as end_ns
    from events
    join ranks using (rank)
    where step is not null and kind <> 'wait'
    group by step
),

in_sequence as (
    select * replace (
        greatest(start_ns, lag(end_ns) over (order by end_ns, step)) as start_ns
    )
    from bounds
)

select unnest(members) as rank, step, start_ns, end_ns
from in_sequence
