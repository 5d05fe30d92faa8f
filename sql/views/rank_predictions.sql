-- One row per prediction, measured run that tests it, and rank. See `predictions` for the pairs.
-- measured_run_id: the id of the measured run.
-- measured_run: its name.
-- rank: the measured rank.
-- stage: its pipeline stage, from 0.
-- node: the simulated rank that has the same stage and replica.
-- predicted_compute_s: seconds that it is predicted to compute in a step.
-- measured_compute_s: the median over the measured steps after the first, in seconds.
-- predicted_utilisation: the predicted share of a step that it computes, 0 to 1.
-- measured_utilisation: the median of that share over the same measured steps, 0 to 1.
-- utilisation_error: predicted less measured utilisation, −1 to 1.
with predicted as (
    select p.run_id, p.node, p.stage, p.position, k.compute_ns / 1e9 as compute_s, s.iteration_s
    from store.placements as p
    join store.rank_sums as k on k.run_id = p.run_id and k.rank = p.node
    join store.schedules as s on s.run_id = p.run_id
),

measured as (
    select
        run_id,
        rank,
        median(compute_ns / 1e9) as compute_s,
        median(compute_ns / 1e9 / nullif(duration_s, 0)) as utilisation
    from store.rank_steps
    join _steady_steps using (run_id, step)
    group by run_id, rank
)

select
    r.run_id,
    r.experiment,
    r.version,
    r.run,
    t.measured_run_id,
    measured_run.name as measured_run,
    m.rank,
    p.stage,
    p.node,
    p.compute_s as predicted_compute_s,
    m.compute_s as measured_compute_s,
    p.compute_s / p.iteration_s as predicted_utilisation,
    m.utilisation as measured_utilisation,
    predicted_utilisation - measured_utilisation as utilisation_error
from _tested_predictions as t
join _runs as r on r.run_id = t.run_id
join store.runs as measured_run on measured_run.run_id = t.measured_run_id
join predicted as p on p.run_id = t.run_id
join measured as m
    on m.run_id = t.measured_run_id
    and m.rank = (t.measured_placement::bigint[][])[p.stage + 1][p.position + 1]
