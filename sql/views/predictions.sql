-- One row per simulated fixed order and measured run that tests it. An untested one has NULLs.
-- A run tests a prediction if its spans show the same order, stages, replicas, chunks and
-- microbatches, if it is related as matched_by says, and if nothing known of its machine type,
-- microbatch size or model differs.
-- strategy: the order's name, as in `schedules`.
-- stages: how many the pipeline has.
-- replicas: how many ranks hold each stage.
-- chunks: how many parts of the model a rank holds.
-- microbatches: how many each replica has.
-- measured_run_id: the id of the measured run.
-- measured_experiment: its experiment.
-- measured_run: its name.
-- matched_by: source, for the run that the spec was calibrated on, which makes this a replay;
--   experiment, for a run in the source's or the prediction's experiment; parameters, for a run
--   elsewhere whose model parameters equal the source's; or layout, for a candidate of
--   `tracker advise` and a run with the same row in `layouts`.
-- predicted_step_s: the simulated seconds of a step.
-- measured_step_s: the median seconds of the measured steps after the first.
-- step_error: predicted ÷ measured − 1, as a fraction. It is positive if the prediction is too slow.
-- utilisation_error: the mean over ranks of the size of the error in the share of a step spent
--   computing, 0 to 1. `rank_predictions` has each rank.
-- worst_utilisation_error: the largest of those, 0 to 1.
-- measured_steps: how many steps the median is over.
-- calibrated_from: the id of the run that the spec was fitted to. NULL for a spec written by hand.
-- settings: what --set or the matrix changed in the spec, as JSON.
with measured as (
    select run_id as measured_run_id, median(duration_s) as step_s, count(*) as steps
    from _steady_steps
    group by run_id
),

utilisation as (
    select
        run_id,
        measured_run_id,
        avg(abs(utilisation_error)) as mean_error,
        max(abs(utilisation_error)) as worst_error
    from rank_predictions
    group by run_id, measured_run_id
)

select
    r.run_id,
    r.experiment,
    r.version,
    r.run,
    s.strategy,
    t.stages,
    t.replicas,
    t.chunks,
    t.microbatches,
    t.measured_run_id,
    measured_run.experiment as measured_experiment,
    measured_run.name as measured_run,
    t.matched_by,
    s.iteration_s as predicted_step_s,
    m.step_s as measured_step_s,
    s.iteration_s / nullif(m.step_s, 0) - 1 as step_error,
    u.mean_error as utilisation_error,
    u.worst_error as worst_utilisation_error,
    m.steps as measured_steps,
    t.source_id as calibrated_from,
    json_merge_patch(r.params, '{"strategy": null}') as settings
from _tested_predictions as t
join _runs as r on r.run_id = t.run_id
join store.schedules as s on s.run_id = t.run_id
left join store.runs as measured_run on measured_run.run_id = t.measured_run_id
left join measured as m on m.measured_run_id = t.measured_run_id
left join utilisation as u on u.run_id = t.run_id and u.measured_run_id = t.measured_run_id
union all by name
from _advised_predictions
