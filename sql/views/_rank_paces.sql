-- One row per run and rank: how long it takes over the work that its peers also do.
-- Medians leave out warm-up. In a pipeline the unit is one microbatch, and elsewhere one step.
with per_step as (
    select
        run_id,
        rank,
        count(*) as steps,
        median(end_ns - start_ns) as step_ns,
        median(compute_ns) as compute_ns,
        -- The rank that reaches a collective last spends the least time in it.
        median(communication_ns - overlap_ns) as held_up_ns
    from store.rank_steps
    group by all
),

per_run as (
    select run_id, bool_or(operation in ('send', 'recv', 'sendrecv')) as has_sends
    from store.collectives
    group by run_id
)

select
    run_id,
    rank,
    k.stage,
    s.median_forward_ns is not null as in_pipeline,
    coalesce(c.has_sends, false) as has_sends,
    coalesce(k.stage, rank) in (
        min(coalesce(k.stage, rank)) over (partition by run_id),
        max(coalesce(k.stage, rank)) over (partition by run_id)
    ) as at_an_end,
    s.median_forward_ns as forward_ns,
    coalesce(
        s.median_forward_ns + coalesce(s.median_backward_ns, 0), p.compute_ns, s.compute_ns
    ) as compute_ns,
    coalesce(p.steps, 1) as steps,
    s.compute_spans / coalesce(p.steps, 1) as spans_per_step,
    coalesce(p.step_ns, s.window_ns) as step_ns,
    coalesce(p.held_up_ns, s.communication_ns - s.overlap_ns) as held_up_ns
from store.rank_sums as s
join store.ranks as k using (run_id, rank)
left join per_step as p using (run_id, rank)
left join per_run as c using (run_id)
