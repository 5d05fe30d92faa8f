-- One row per run and rank that holds the others up. A healthy run has none.
-- rank: the process's number in its job, from 0.
-- slowdown: its time over the median of its peers' for the same work; 1.5 is half as long again.
-- cause: slow compute, or late to collectives when its host or its input is what is slow.
-- compared_with: its peers: replicas of its stage, the other stages when it has no replica, or
--   outside a pipeline the ranks that run the same number of operations.
-- host: the machine that it ran on, where the files say.
-- stage: its pipeline stage, from 0.
with peers as (
    -- Of thousands of like ranks, a sample gives the same medians far sooner.
    from _rank_paces
    qualify row_number() over (
        partition by run_id, stage, round(200 * ln(1 + spans_per_step)) order by hash(rank)
    ) <= 64
),

pairs as (
    select
        me.*,
        peer,
        case
            when not me.in_pipeline then 'ranks with the same work'
            when peer.stage = me.stage then 'replicas of its stage'
            else 'other stages'
        end as compared_with
    from _rank_paces as me
    join peers as peer on peer.run_id = me.run_id and peer.rank <> me.rank
    -- A profiled pipeline names no stages, and its end stages run only a few operations more.
    where me.in_pipeline
        or abs(peer.spans_per_step / me.spans_per_step - 1) <= if(me.has_sends, 0.005, 0.05)
),

against_peers as (
    select
        run_id,
        rank,
        stage,
        compared_with,
        in_pipeline,
        has_sends,
        at_an_end,
        steps,
        compute_ns / nullif(median(peer.compute_ns), 0) as compute_ratio,
        forward_ns / nullif(median(peer.forward_ns), 0) as forward_ratio,
        (step_ns - held_up_ns) / nullif(median(peer.step_ns - peer.held_up_ns), 0) as arrival_ratio,
        (compute_ns - median(peer.compute_ns)) / nullif(step_ns, 0) as extra_compute_fraction,
        (median(peer.held_up_ns) - held_up_ns) / nullif(step_ns, 0) as others_wait_fraction
    from pairs
    group by
        run_id, rank, stage, compared_with, in_pipeline, has_sends, at_an_end, steps,
        compute_ns, forward_ns, step_ns, held_up_ns
    qualify row_number() over (partition by run_id, rank order by compared_with = 'other stages') = 1
),

judged as (
    select
        *,
        case
            -- Embeddings and the loss weigh on the end stages by design, and on the two passes
            -- unequally. A slow device slows both passes alike.
            when compared_with = 'other stages' and at_an_end then if(
                compute_ratio >= 1.4 and abs(forward_ratio / compute_ratio - 1) <= 0.03,
                'slow compute',
                null
            )
            when in_pipeline then if(compute_ratio >= 1.15, 'slow compute', null)
            -- Stages wait unequally by design, so their waits tell nothing.
            when has_sends then if(
                compute_ratio >= 1.15 and extra_compute_fraction >= 0.05, 'slow compute', null
            )
            when compute_ratio >= 1.15 and extra_compute_fraction >= 0.05
                and coalesce(others_wait_fraction, 0) >= -0.01 then 'slow compute'
            -- One late arrival may be no more than the profiler starting.
            when steps >= 3 and arrival_ratio >= 1.15 and others_wait_fraction >= 0.1
                then 'late to collectives'
        end as cause
    from against_peers
)

select
    r.run_id,
    r.experiment,
    r.version,
    r.run,
    j.rank,
    if(j.cause = 'slow compute', j.compute_ratio, j.arrival_ratio) as slowdown,
    j.cause,
    j.compared_with,
    k.host,
    j.stage
from judged as j
join store.ranks as k using (run_id, rank)
join _runs as r using (run_id)
where j.cause is not null
