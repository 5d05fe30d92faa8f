-- Each metric of the runs whose ids are given, in one row, so that lists of runs skip the values.
with own as (
    select s.run_id, s.attempt, m.* replace (coalesce(m.rank, s.rank) as rank)
    from sums as m
    join store.series as s using (series_id)
    where s.run_id in (select unnest(?::varchar[]))
        and not coalesce(list_contains(s.hidden_names::varchar[], m.name), false)
)

select
    run_id,
    name,
    sum(points) as points,
    arg_min(first_value, (attempt, rank is not null, first_step, first_epoch, first_at, rank)) as first_value,
    arg_max(last_value, (attempt, rank is null, last_step, last_epoch, last_at, -rank)) as last_value,
    min(min_value) as min_value,
    max(max_value) as max_value,
    min(diverged_step) as diverged_step
from own
group by run_id, name
