-- Every step that a log timed, whether it survives or not.
select
    s.run_id,
    s.attempt,
    l.step, l.epoch, l.started_at, l.duration_s,
    coalesce(l.step >= s.abandoned_from_step, false) as is_abandoned
from store.logged_steps_rows as l
join store.series as s using (series_id)
where s.table_name = 'logged_steps' and s.hidden_names is null
