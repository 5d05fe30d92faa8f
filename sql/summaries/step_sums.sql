-- The surviving logged steps of the runs whose ids are given, in one row each, so that lists of runs
-- skip the steps.
select
    run_id,
    count(*) as steps,
    median(duration_s) as median_s,
    arg_max(step, duration_s) as longest_step,
    max(duration_s) as longest_s,
    sum(duration_s) as total_s
from _logged_steps
where run_id in (select unnest(?::varchar[])) and not is_abandoned
group by run_id
