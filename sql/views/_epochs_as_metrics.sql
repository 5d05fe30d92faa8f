-- The epochs' durations with the columns of `metrics`, so that they are drawn the same way.
select
    run_id, attempt, 'epochs' as name, null::bigint as rank,
    null::bigint as step, epoch, started_at as logged_at, duration_s as value
from epochs
where duration_s is not null
