-- Ranks that hold their runs up.
select run_id, experiment, run, rank, host, slowdown, cause
from stragglers
semi join (from runs where origin = 'measured') using (run_id)
where experiment glob $experiment
order by experiment, run, rank
