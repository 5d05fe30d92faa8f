-- One row per run that has steps.
-- steps: how many steps it has.
-- median_step_s: their median length in seconds.
-- longest_step: the number of the step that took longest.
-- longest_step_s: its length in seconds.
-- bubble_fraction: the steps' bubble fractions weighted by their lengths, 0 to 1.
-- cost_usd: what the steps cost together, in US dollars.
-- bubble_usd: the part of that in which ranks did not compute, in US dollars.
select
    s.run_id,
    r.experiment,
    r.version,
    r.run,
    s.* exclude (run_id)
from (
    select
        run_id,
        count(*) as steps,
        median(duration_s) as median_step_s,
        arg_max(step, duration_s) as longest_step,
        max(duration_s) as longest_step_s,
        weighted_avg(bubble_fraction, duration_s) as bubble_fraction,
        sum(cost_usd) as cost_usd,
        sum(bubble_fraction * cost_usd) as bubble_usd
    from steps
    group by run_id
) as s
join _runs as r using (run_id)
