-- One row per logged value that a later attempt went back over. The columns are those of `metrics`.
-- name: the metric's name.
-- step: the log's own counter when it was logged.
-- epoch: the epoch, numbered as in the epochs view.
-- rank: the rank that it is about; NULL if it is about the whole run.
-- value: the number, in the unit that the log uses.
-- logged_at: when it was logged; NULL if the log gives no times.
-- attempt: the attempt that logged it, from 1.
select
  r.run_id, r.experiment, r.version, r.run,
  m.name, m.step, m.epoch, m.rank, m.value, m.logged_at, m.attempt
from _metrics as m
join _runs as r using (run_id)
where m.is_abandoned
