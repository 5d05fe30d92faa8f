-- One row per logged value that survives. Those that a later attempt went back over are in
-- `abandoned_metrics`.
-- name: the metric's name.
-- step: the log's own counter when it was logged; NULL if the log gives none.
-- epoch: the epoch, numbered as in the epochs view; a fraction where the log counts that way.
-- rank: the rank that it is about; NULL if it is about the whole run.
-- value: the number, in the unit that the log uses; NaN where the log says so.
-- logged_at: when it was logged; NULL if the log gives no times.
-- attempt: the attempt that logged it, from 1.
select
  r.run_id,
  r.experiment,
  r.version,
  r.run,
  m.name,
  m.step,
  m.epoch,
  m.rank,
  m.value,
  m.logged_at,
  m.attempt
from _metrics as m
join _runs as r using (run_id)
where not m.is_abandoned
