-- One row per rank and step, in a pipeline that numbers none: the optimizer's spans end each.
-- Passes with no optimizer between them accumulate gradients, and belong to one step.
with boundaries as (
    select
        rank,
        start_ns,
        start_ns + duration_ns as end_ns,
        phase <> 'forward' as closes
    from events
    where phase in ('sync', 'optimizer')
        or phase = 'forward' and kind = 'compute' and coalesce(microbatch, 0) = 0
),

openings as (
    select
        boundaries.*,
        period,
        first_ns,
        not closes and lag(closes, 1, false) over in_time as opens
    from boundaries
    asof join periods on periods.rank = boundaries.rank and start_ns >= first_ns
    window in_time as (partition by boundaries.rank, period order by start_ns, closes desc)
),

numbered as (
    select *, count_if(opens) over (partition by rank, period order by start_ns, closes desc) as nth
    from openings
),

step_ends as (
    select rank, period, first_ns, nth, max(end_ns) as end_ns
    from numbered
    where closes
    group by all
)

select
    rank,
    row_number() over (partition by rank order by period, nth) as step,
    lag(end_ns, 1, step_ends.first_ns) over (partition by rank, period order by nth) - zero_ns
        as start_ns,
    end_ns - zero_ns as end_ns
from step_ends
join ranks using (rank)
