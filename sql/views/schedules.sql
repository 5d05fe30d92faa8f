-- One row per schedule run: planned, simulated or read from a schedule file.
-- strategy: baseline, topology-blind, collision-unaware or collision-aware, or a fixed order's name,
--   which is best for one that was searched for and custom for one given pass by pass.
-- microbatches: how many an iteration has, over all first-stage nodes.
-- pipeline_s: seconds until the last backward pass ends, by Tracker's simulator.
-- sync_s: seconds of the slowest gradient exchange. NULL for a file, which gives no gradient size.
-- iteration_s: seconds of the pipeline, the exchange and the optimizer together. NULL for a file.
-- reported_pipeline_s: the seconds that a schedule file itself expects.
-- lower_bound_s: seconds that no schedule within lower_bound_scope can beat. Only plans have one.
-- iteration_cost_usd: an iteration's machines and transfer, in US dollars. NULL without a price.
-- broken_rules: a list of the rules that the schedule breaks, which is empty if it keeps them all.
-- lower_bound_scope: which time the bound is on, and which schedules it covers.
-- bound_gap_fraction: 1 − lower bound ÷ the time that it is on: the most that could be saved, 0 to 1.
-- bubble_fraction: 1 − Σ compute ÷ (nodes × the iteration's time), 0 to 1.
-- peak_microbatches: the most microbatches that any node holds at once.
-- transfer_cost_usd: what an iteration's data between locations costs, in US dollars.
-- method: how the plan was searched for: anneal or published.
-- objective: what the search minimised: iteration or pipeline.
-- seed: the search's random seed.
-- evaluations: the effort that the search took.
-- plan_id: shared by the runs that one plan, simulation or file gave.
-- chunks: the most stages of the model that one rank holds. NULL for routes.
-- order_key: equal for fixed orders with the same passes, whatever their names.
-- balanced_s: an iteration's seconds if each stage held its `placements.balanced_share` of the layers.
--   NULL unless this is the best order, and moving layers would make it quicker.
select
    r.run_id,
    r.experiment,
    r.version,
    r.run,
    s.strategy,
    s.microbatches,
    s.pipeline_s,
    s.sync_s,
    s.iteration_s,
    s.reported_pipeline_s,
    s.lower_bound_s,
    r.cost_usd as iteration_cost_usd,
    s.broken_rules::varchar[] as broken_rules,
    s.lower_bound_scope,
    1 - s.lower_bound_s / if(s.objective = 'pipeline', s.pipeline_s, s.iteration_s)
        as bound_gap_fraction,
    step.bubble_fraction,
    s.peak_microbatches,
    r.transfer_usd as transfer_cost_usd,
    s.method,
    s.objective,
    r.seed,
    s.evaluations,
    s.plan_id,
    s.chunks,
    s.order_key,
    s.balanced_s
from store.schedules as s
join _runs as r using (run_id)
left join steps as step using (run_id)
