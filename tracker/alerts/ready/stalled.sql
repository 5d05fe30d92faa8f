-- Runs that have not ended, and had logged nothing for a while when their files were last read.
select run_id, experiment, run, status, last_logged_at,
    round($looked_at - epoch(last_logged_at)) as quiet_s
from runs
where status in ('running', 'incomplete')
    and epoch(last_logged_at) < $looked_at - $quiet_s
    and experiment glob $experiment
    and not list_contains($not_looked_at::varchar[], experiment)
order by last_logged_at
