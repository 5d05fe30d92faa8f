-- Every logged value, whether it survives or not. Where files repeat a name, one file's count.
with own as (
    select * replace (hidden_names::varchar[] as hidden_names)
    from store.series
    where table_name = 'metrics'
)

select
    s.run_id,
    s.attempt,
    m.name, m.step, m.epoch,
    coalesce(m.rank, s.rank) as rank,
    m.value, m.logged_at,
    _is_abandoned(m.step, m.epoch, s.abandoned_from_step, s.abandoned_from_epoch) as is_abandoned
from store.metrics_rows as m
join own as s using (series_id)
where s.hidden_names is null or not list_contains(s.hidden_names, m.name)
