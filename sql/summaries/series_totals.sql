-- Each name and rank of each series in `unsummed_metrics`, without its first and last value.
select
    series_id, m.name, m.rank,
    count(*) as points,
    min(step) as lowest_step,
    max(step) as highest_step,
    min(value) filter (isfinite(value)) as min_value,
    max(value) filter (isfinite(value)) as max_value,
    min(step) filter (not isfinite(value)) as diverged_step,
    s.abandoned_from_step,
    s.abandoned_from_epoch
from unsummed_metrics as m
join store.series as s using (series_id)
where not _is_abandoned(m.step, m.epoch, s.abandoned_from_step, s.abandoned_from_epoch)
group by all
