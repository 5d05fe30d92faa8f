-- One row per pair of ranks and sort of evidence: how far the peer's clock runs ahead.
-- The members of a collective finish together, and so do a send and its receive.
with collective_ends as (
    select
        rank,
        -- A pipeline's replicas exchange gradients stage by stage.
        concat_ws('/', operation, group_key, stage) as series,
        row_number() over (partition by rank, series order by start_ns) as nth,
        count(*) over (partition by rank, series) as calls,
        start_ns + duration_ns as end_ns,
        duration_ns
    from transfers
    left join rank_facts using (rank)
    where operation in ('allreduce', 'allgather', 'reducescatter', 'alltoall', 'barrier')
        or contains(operation, 'shardedPS')
        or operation = 'sendrecv' and coalesce(group_size, (select ranks from features)) = 2
),

-- Each member is compared with its group's lowest rank. Unequal counts in a group that the trace
-- does not name may well be different groups.
collective_gaps as (
    select
        min(rank) over same_call as lower_rank,
        rank as higher_rank,
        'collectives' as evidence,
        true as upward,
        end_ns - arg_min(end_ns, rank) over same_call as gap_ns,
        duration_ns
    from collective_ends
    window same_call as (partition by series, nth, if(contains(series, '['), 0, calls))
),

-- A rank's first few thousand spans are evidence enough.
samples as (
    select
        rank,
        min(first_ns)
        + ((max(last_ns) - min(first_ns)) * least(5000 / sum(calls), 1))::bigint as until_ns
    from span_counts
    where kind is not null
    group by rank
),

-- A pipeline passes activations to the next rank and gradients to the one before.
pipeline_messages as (
    select
        rank,
        kind = 'communication' and not contains(lower(name), 'recv') as sends,
        rank + if(sends = (phase = 'forward'), 1, -1) as peer,
        concat_ws('/', phase, microbatch, step) as series,
        start_ns,
        duration_ns
    from events
    join samples using (rank)
    where phase in ('forward', 'backward') and kind in ('communication', 'wait')
        and start_ns <= until_ns
),

messages as (
    select
        *,
        start_ns + duration_ns as end_ns,
        row_number() over (partition by rank, peer, sends, series order by start_ns) as nth
    from (
        from pipeline_messages
        union all
        select rank, operation = 'send', peer, group_key, start_ns, duration_ns
        from transfers
        where operation in ('send', 'recv')
    )
),

-- A buffered message may be collected late. The longest receives were truly waiting for theirs.
message_gaps as (
    select
        least(send.rank, send.peer) as lower_rank,
        greatest(send.rank, send.peer) as higher_rank,
        'sends' as evidence,
        send.rank < send.peer as upward,
        receive.end_ns - send.end_ns as gap_ns,
        receive.duration_ns
    from (from messages where sends) as send
    join (from messages where not sends) as receive
        on receive.rank = send.peer and receive.peer = send.rank
        and receive.series = send.series and receive.nth = send.nth
    qualify row_number() over (
        partition by send.rank, send.peer order by receive.duration_ns desc, send.start_ns
    ) <= 16
),

-- No message is collected early, so the smallest of their gaps are the truest.
directions as (
    select
        lower_rank,
        higher_rank,
        evidence,
        if(upward, 1, -1) * if(
            evidence = 'sends', quantile_disc(gap_ns, 0.1), quantile_disc(gap_ns, 0.5)
        ) as ahead_ns,
        mad(gap_ns) as spread_ns,
        median(duration_ns) as usual_ns,
        count(*) as matches
    from (from collective_gaps union all from message_gaps)
    where lower_rank <> higher_rank
    group by lower_rank, higher_rank, evidence, upward
)

-- Averaging the two directions cancels the latency. Collectives whose ends scatter widely were
-- not one group's.
select
    lower_rank,
    higher_rank,
    evidence,
    (sum(ahead_ns) // count(*))::bigint as ahead_ns,
    (max(spread_ns) + 1000) / sqrt(sum(matches)) as error_ns
from directions
where evidence = 'sends' or spread_ns <= 1e6 + usual_ns / 4
group by all
