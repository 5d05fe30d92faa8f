-- One row per span of a pipeline's passes, exchange and optimizer, in the steps $steps.
with chosen as (
    select *, greatest(max(end_ns - start_ns) over (), 1) as slot_ns
    from windows
    where step in (select unnest($steps))
),

-- Joining by time sorts its rows, so most are first ruled out by their slot of time.
slots as (
    select unnest([start_ns, end_ns]) // slot_ns as slot
    from chosen
),

placed as (
    select
        rank,
        step,
        -- The optimizer's collectives, such as for clipping, wait for peers as an exchange does.
        if(kind = 'communication', 'sync', phase) as phase,
        microbatch,
        if(contains(args, '"stage"'), try_cast(args ->> 'stage' as integer), null) as stage,
        start_ns - zero_ns as start_ns,
        duration_ns
    from events
    join ranks using (rank)
    where (
        kind = 'compute' and events.phase in ('forward', 'loss', 'backward', 'weight')
        or kind <> 'wait' and events.phase in ('sync', 'optimizer')
    ) and (
        step in (select unnest($steps))
        or step is null
        and (events.start_ns - zero_ns) // (select max(slot_ns) from chosen) in (from slots)
    )
),

stepped as (
    from placed
    where step is not null
    union all
    select p.* replace (w.step as step)
    from placed as p
    asof join chosen as w on w.rank = p.rank and w.start_ns <= p.start_ns
    where p.step is null and p.start_ns < w.end_ns
)

select * exclude (duration_ns), start_ns + duration_ns as end_ns
from stepped
order by step, rank, start_ns, duration_ns desc
