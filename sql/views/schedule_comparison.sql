-- One row per schedule run, with figures that compare across experiments and microbatch counts.
-- strategy: as in `schedules`.
-- problem: equal for schedules with the same nodes, links, stage sizes, memory and work.
-- time_s: the seconds that the other columns are worked out from.
-- time_basis: which those are: iteration or, for a file, pipeline, or else reported.
-- microbatches: how many an iteration has.
-- samples: how many an iteration has. NULL unless the spec gives the microbatch size.
-- s_per_microbatch: time_s ÷ microbatches, in seconds.
-- s_per_sample: time_s ÷ samples, in seconds.
-- usd_per_microbatch: the cost of machines and transfer for one microbatch, in US dollars.
-- usd_per_sample: the same for one sample.
-- speedup: the time per microbatch of its plan's baseline ÷ its own. Beside a best order the
--   baseline is 1f1b, whether or not that fits. NULL without a baseline.
-- keeps_rules: whether it breaks no rule, the memory limit included.
-- method: how the plan was searched for: anneal or published.
-- seed: the search's random seed.
-- seeds: how many seeds its version has been planned with. NULL if it was not planned.
-- min_time_s: the least time_s of its strategy over those seeds, in seconds.
-- max_time_s: the greatest, in seconds.
-- std_time_s: the standard deviation over those seeds, in seconds. NULL for one seed.
with timed as (
    select
        r.run_id,
        r.experiment,
        r.version,
        r.run,
        r.seed,
        r.samples,
        r.cost_usd,
        s.plan_id,
        s.strategy,
        s.problem,
        s.method,
        s.microbatches,
        json_array_length(s.broken_rules) = 0 as keeps_rules,
        coalesce(s.iteration_s, s.pipeline_s, s.reported_pipeline_s) as time_s,
        case
            when s.iteration_s is not null then 'iteration'
            when s.pipeline_s is not null then 'pipeline'
            when s.reported_pipeline_s is not null then 'reported'
        end as time_basis,
        time_s / s.microbatches as s_per_microbatch
    from store.schedules as s
    join _runs as r using (run_id)
),

baselines as (
    select plan_id, min(s_per_microbatch) as baseline_s
    from timed
    where strategy = 'baseline'
        or (strategy = '1f1b' and plan_id in (select plan_id from timed where strategy = 'best'))
    group by plan_id
),

-- Planning again with the same seed gives the same plan, which must not count twice.
spreads as (
    select
        experiment,
        version,
        strategy,
        count(*) as seeds,
        min(time_s) as min_time_s,
        max(time_s) as max_time_s,
        stddev_samp(time_s) as std_time_s
    from (select distinct on (experiment, version, strategy, seed) * from timed where seed is not null)
    group by experiment, version, strategy
)

select
    t.run_id,
    t.experiment,
    t.version,
    t.run,
    t.strategy,
    t.problem,
    t.time_s,
    t.time_basis,
    t.microbatches,
    t.samples,
    t.s_per_microbatch,
    t.time_s / t.samples as s_per_sample,
    t.cost_usd / t.microbatches as usd_per_microbatch,
    t.cost_usd / t.samples as usd_per_sample,
    b.baseline_s / nullif(t.s_per_microbatch, 0) as speedup,
    t.keeps_rules,
    t.method,
    t.seed,
    s.seeds,
    s.min_time_s,
    s.max_time_s,
    s.std_time_s
from timed as t
left join baselines as b using (plan_id)
left join spreads as s
    on t.seed is not null
    and (s.experiment, s.version, s.strategy) = (t.experiment, t.version, t.strategy)
