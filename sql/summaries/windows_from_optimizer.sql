-- One row per rank and step, in a pipeline that numbers none: the optimizer's spans end each.
-- Passes with no optimizer between them accumulate gradients, and belong to one step.
with landmarks as (
    select
        rank,
        start_ns - zero_ns as start_ns,
        start_ns - zero_ns + duration_ns as end_ns,
        phase <> 'forward' as closes
    from events
    join ranks using (rank)
    where phase in ('sync', 'optimizer')
        or phase = 'forward' and kind = 'compute' and coalesce(microbatch, 0) = 0
),

openings as (
    select *, not closes and lag(closes, 1, false) over in_time as opens
    from landmarks
    window in_time as (partition by rank order by start_ns, closes desc)
),

numbered as (
    select *, 1 + count_if(opens) over (partition by rank order by start_ns, closes desc) as step
    from openings
),

step_ends as (
    select rank, step::bigint as step, max(end_ns) as end_ns
    from numbered
    where closes
    group by all
)

select
    rank,
    step,
    lag(end_ns, 1, first_ns - zero_ns) over (partition by rank order by step) as start_ns,
    end_ns
from step_ends
join ranks using (rank)
