-- One row per run and metric.
-- name: the metric's name.
-- points: how many values were logged.
-- first_value: the earliest value, by step, then epoch, then time.
-- last_value: the latest value. One about the whole run outranks those about single ranks.
-- min_value: the lowest finite value.
-- max_value: the highest finite value.
-- diverged_step: the first step at which it was NaN or infinite, if any.
select
    r.run_id,
    r.experiment,
    r.version,
    r.run,
    m.* exclude (run_id)
from store.metric_sums as m
join _runs as r using (run_id)
