-- The steps' durations with the columns of `metrics`, so that they are drawn the same way.
select
    run_id, attempt, 'steps' as name, null::bigint as rank,
    step, epoch, started_at as logged_at, duration_s as value
from steps
where duration_s is not null
