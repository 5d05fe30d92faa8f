-- Each GPU of the runs whose ids are given, in one row, so that spend over all runs skips the samples.
select
    run_id,
    host,
    device,
    bool_or(shows_use) as used,
    -- Only the time that was priced: MLPerf, for one, leaves initialisation out.
    avg(value) filter (
        name = 'busy_fraction'
        and coalesce(epoch_us(sampled_at) - epoch_us(started_at) between 0 and 1e6 * duration_s, true)
    ) as busy_fraction
from _gpu_readings
join _runs using (run_id)
where run_id in (select unnest(?::varchar[]))
group by run_id, host, device
having busy_fraction is not null
