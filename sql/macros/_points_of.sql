-- The values that curves are drawn from. `source` is metrics, steps or epochs; the last two give
-- one curve of durations, which is named after them.
create macro _points_of(ids, source, names) as table
select run_id, 1 as attempt, name, rank, step, epoch, logged_at, value
from metrics
where source = 'metrics' and run_id in (select unnest(ids)) and list_contains(names, name)

union all
select run_id, 1 as attempt, source, null, step, null, null, duration_s
from steps
where source = 'steps' and run_id in (select unnest(ids)) and duration_s is not null

union all
select run_id, 1 as attempt, source, null, null, epoch, null, duration_s
from epochs
where source = 'epochs' and run_id in (select unnest(ids)) and duration_s is not null
