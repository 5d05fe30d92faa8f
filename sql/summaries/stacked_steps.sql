-- The events of a run whose clock restarts with each step, laid end to end on one clock.
-- A step lasts as long as its slowest rank says, which no single rank's file can tell.
-- Such files list passes in running order. Under Megatron's interleaved order, groups of one
-- microbatch per stage take turns on the model's chunks, forwards from the first chunk and
-- backwards from the last.
with step_lengths as (
    select step, max(duration_ns) as length_ns
    from events
    where phase = 'step'
    group by step
),

stacked as (
    select step, length_ns, (sum(length_ns) over (order by step) - length_ns)::bigint as begin_ns
    from step_lengths
),

turns as (
    select
        *,
        microbatch // ($stages * $chunks) * $stages + microbatch % $stages as true_microbatch,
        microbatch // $stages % $chunks as turn
    from events
)

select turns.* exclude (file, true_microbatch, turn) replace (
    begin_ns + start_ns as start_ns,
    if(phase = 'step', length_ns, duration_ns) as duration_ns,
    true_microbatch::integer as microbatch,
    if(phase = 'step', args, json_object(
        'micro-batch', true_microbatch,
        'chunk', if(phase = 'forward', turn, $chunks - 1 - turn)
    )::varchar) as args
)
from turns
join stacked using (step)
order by rank, start_ns
