-- One row per stretch of initialisation, training, evaluation or checkpointing.
-- Where a log evaluates inside an epoch, the eval stretch lies within the train stretch.
-- kind: init, train, eval or checkpoint.
-- epoch: the epoch that it belongs to, if any.
-- started_at: when it began.
-- ended_at: when it ended; NULL if the log stops before that.
-- duration_s: its length in seconds.
-- cost_usd: its length at the hourly price of all the run's machines, in US dollars.
with timed_phases as (
  select *, (epoch_us(ended_at) - epoch_us(started_at)) / 1e6 as seconds
  from store.phases
)

select
  r.run_id,
  r.experiment,
  r.version,
  r.run,
  p.kind,
  p.epoch,
  p.started_at,
  p.ended_at,
  p.seconds as duration_s,
  r.usd_per_hour / 3600 * p.seconds as cost_usd
from timed_phases as p
join _runs as r using (run_id)
