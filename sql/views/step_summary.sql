-- One row per run that has steps.
-- steps: how many steps it has.
-- median_step_s: their median length in seconds.
-- longest_step: the number of the step that took longest.
-- longest_step_s: its length in seconds.
-- bubble_fraction: the steps' bubble fractions weighted by their lengths, 0 to 1.
-- cost_usd: what the steps cost together, in US dollars.
-- bubble_usd: the part of that in which ranks did not compute, in US dollars.
with traced as (
    select
        run_id,
        count(*) as steps,
        median(duration_s) as median_s,
        arg_max(step, duration_s) as longest_step,
        max(duration_s) as longest_s,
        sum(duration_s) as total_s,
        weighted_avg(bubble_fraction, duration_s) as bubble_fraction,
        sum(bubble_fraction * duration_s) as bubble_s
    from _traced_steps
    group by run_id
),

logged as (
    from store.step_sums anti join store.steps using (run_id)
)

select
    s.run_id,
    r.experiment,
    r.version,
    r.run,
    s.steps,
    s.median_s as median_step_s,
    s.longest_step,
    s.longest_s as longest_step_s,
    s.bubble_fraction,
    r.usd_per_hour / 3600 * s.total_s as cost_usd,
    r.usd_per_hour / 3600 * s.bubble_s as bubble_usd
from (from traced union all by name from logged) as s
join _runs as r using (run_id)
