-- The events of a run whose clock restarts with each step, laid end to end on one clock.
-- A step lasts as long as its slowest rank says, which no single rank's file can tell.
-- Primus gives only each pass's position in running order. Under Megatron's interleaved order,
-- groups of one microbatch per stage take turns on the model's chunks, forwards from the first
-- chunk and backwards from the last.
with step_bounds as (
    select step, min(start_ns) as first_ns, max(start_ns + duration_ns) - first_ns as length_ns
    from events
    where phase = 'step'
    group by step
),

stacked as (
    select *, (sum(length_ns) over (order by step) - length_ns)::bigint as begin_ns
    from step_bounds
),

turns as (
    select
        *,
        if(starts_with(args, '{"position":'), try_cast(args ->> 'position' as integer), null) as nth,
        nth // ($stages * $chunks) * $stages + nth % $stages as true_microbatch,
        if(phase = 'forward', nth // $stages % $chunks, $chunks - 1 - nth // $stages % $chunks)
            as chunk
    from events
)

select turns.* exclude (file, nth, true_microbatch, chunk) replace (
    begin_ns + if(phase = 'step', 0, start_ns - first_ns) as start_ns,
    if(phase = 'step', length_ns, duration_ns) as duration_ns,
    coalesce(true_microbatch::integer, microbatch) as microbatch,
    if(nth is null, args, json_object(
        'micro-batch', true_microbatch, 'chunk', chunk, 'stage', chunk * $stages + rank
    )::varchar) as args
)
from turns
join stacked using (step)
order by rank, start_ns
