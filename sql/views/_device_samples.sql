-- Every reading of a monitor, with its run's id.
select s.run_id, d.* exclude (series_id)
from store.device_samples_rows as d
join store.series as s using (series_id)
where s.table_name = 'device_samples'
