-- One row per pipeline pass in the middle one of the steps that every rank recorded.
with whole_steps as (
    select step
    from windows
    group by step
    qualify count(*) = max(count(*)) over ()
),

middle as (
    select rank, step, stage, start_ns + zero_ns as from_ns, end_ns + zero_ns as to_ns
    from windows
    join ranks using (rank)
    where step = (select quantile_disc(step, 0.5) from whole_steps)
)

select
    rank,
    stage,
    phase,
    microbatch,
    start_ns - from_ns as start_ns,
    events.start_ns - from_ns + duration_ns as end_ns
from events
join middle using (rank)
where kind = 'compute' and phase in ('forward', 'loss', 'backward', 'weight')
    and coalesce(events.step = middle.step, events.start_ns >= from_ns and events.start_ns < to_ns)
order by rank, events.start_ns, duration_ns desc
