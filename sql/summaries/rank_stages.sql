-- One row per rank whose passes tell its stage: the lowest of the virtual stages that they name.
-- GPipe's labels name none. There, a stage's wait from its last forward pass to its first backward
-- pass encloses that of every later stage, whatever their clocks say.
with passes as (
    select
        rank,
        step,
        phase,
        category,
        start_ns,
        duration_ns,
        if(contains(args, '"stage"'), try_cast(args ->> 'stage' as integer), null) as stage,
        phase = 'forward' and contains(args, '"receives"') as receives
    from events
    where kind = 'compute' and phase in ('forward', 'backward')
),

named as (
    select rank, min(stage) as stage
    from passes
    where stage is not null
    group by rank
),

turnarounds as (
    select
        rank,
        bool_or(receives) as receives,
        min(start_ns) filter (phase = 'backward') as backward_ns,
        list(start_ns + duration_ns) filter (phase = 'forward') as forward_ends,
        backward_ns - list_max(list_filter(forward_ends, lambda ns: ns <= backward_ns)) as wait_ns
    from passes
    where category = 'pass' and stage is null
    group by rank, step
),

unnamed as (
    select rank, bool_or(receives) as receives, median(wait_ns) as wait_ns
    from turnarounds
    group by rank
),

-- Each replica has one rank that receives no activations. With ranks missing, nothing is known.
inferred as (
    select
        rank,
        (row_number() over (order by receives, wait_ns desc) - 1)
        // count_if(not receives) over () as stage
    from unnamed
    qualify count(*) over () = coalesce($world_size, max(rank) over () + 1)
        and count(*) over () % count_if(not receives) over () = 0
        and bool_or(receives) over ()
)

select rank, stage::integer as stage
from (from named union all from inferred)
