-- One row per folder of MLPerf logs and benchmark: its score by MLPerf's rule.
-- experiment: the experiment that holds the runs.
-- version: their version.
-- folder: where the logs lay.
-- benchmark: the benchmark that they name.
-- runs: how many runs were scored. A start that was cut off and then restarted is not one.
-- converged_runs: how many of them succeeded. The others count as the slowest.
-- mean_s: mean time to train in seconds, without the fastest and the slowest run (four of each for
--   unet3d). NULL if there are too few runs, or if one that did not converge remains.
-- scaling_factor: the factor in the folder's scaling.json, else 1.
-- score_min: mean_s times scaling_factor, in minutes.
with attempts as (
  select
    r.experiment,
    r.version,
    regexp_replace(s.path, '/[^/]*$', '') as folder,
    r.params ->> 'submission_benchmark' as benchmark,
    try_cast(r.params ->> 'scaling_factor' as double) as scaling_factor,
    case when r.status = 'finished' then r.duration_s end as seconds
  from store.sources as s
  join _runs as r using (run_id)
  where s.format = 'mlperf'
  qualify r.status != 'incomplete' or s.part = max(s.part) over (partition by s.path, s.sha256)
),

ranked as (
  select
    *,
    case when benchmark = 'unet3d' then 4 else 1 end as dropped,
    row_number() over (submission order by seconds nulls last) as place,
    count(*) over submission as runs
  from attempts
  window submission as (partition by experiment, version, folder, benchmark)
),

means as (
  select
    experiment,
    version,
    folder,
    benchmark,
    runs,
    count(seconds) as converged_runs,
    case
      when converged_runs >= runs - any_value(dropped)
      then avg(seconds) filter (place > dropped and place <= runs - dropped)
    end as mean_s,
    coalesce(max(scaling_factor), 1) as scaling_factor
  from ranked
  group by experiment, version, folder, benchmark, runs
)

select *, mean_s * scaling_factor / 60 as score_min
from means
