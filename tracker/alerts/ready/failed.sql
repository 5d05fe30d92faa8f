-- Runs that failed, with the cause of their last attempt.
select r.run_id, r.experiment, r.run, a.attempt, a.cause, coalesce(a.message, r.note) as message,
    a.job_id, a.last_step, r.cost_usd
from runs as r
left join (
    from attempts qualify attempt = max(attempt) over (partition by run_id)
) as a using (run_id)
where r.status = 'failed' and r.origin = 'measured' and r.experiment glob $experiment
order by r.started_at
