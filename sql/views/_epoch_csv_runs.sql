-- What both files of `tracker export epoch-csv` say about a run, under the names that they use.
select
  r.run_id,
  r.run,
  try_cast(r.params ->> 'images' as bigint) as images,
  r.params ->> 'model' as model,
  regexp_replace(r.instance_type, '^([a-z]+\d[a-z\d]*)\.(\d*xl)arge$', '\1-\2') as instance,
  nullif(regexp_extract(r.instance_type, '^[a-z]+\d+'), '') as instance_class,
  -- The sum of the epochs so far would pass for the time of a whole run.
  case when r.status = 'finished' then r.duration_s end as total_time,
  case when r.status = 'finished' then r.cost_usd end as cost_per_run,
  r.usd_per_hour as cost_per_hour,
  i.vcpus as cpu_count,
  i.cpu_model,
  i.memory_gib as ram,
  i.gpus as gpu_count,
  i.gpu_name as gpu_model,
  try_cast(r.params ->> 'batch_size' as bigint) as batch_size,
  try_cast(r.params ->> 'model_size' as bigint) as model_size,
  try_cast(r.params ->> 'gpu_mem_allocated' as bigint) as gpu_mem_allocated,
  batch_size::double * model_size / nullif(gpu_mem_allocated, 0) as percent_gpu_util
from _runs as r
left join instances as i on lower(i.instance_type) = lower(r.instance_type)
