-- One row per rank and step, from spans that cover a whole step, such as ProfilerStep#7.
with marks as (
    select
        rank,
        coalesce(step, row_number() over (partition by rank order by start_ns)) as step,
        start_ns - zero_ns as start_ns,
        start_ns - zero_ns + duration_ns as end_ns
    from events
    join ranks using (rank)
    where phase = 'step'
),

whole as (
    select rank, step, min(start_ns) as start_ns, max(end_ns) as end_ns
    from marks
    group by all
)

select * replace (
    least(end_ns, lead(start_ns) over (partition by rank order by start_ns, step)) as end_ns
)
from whole
