-- The steps of measured pipelines that a prediction is held against: all but the first of several.
select run_id, step, duration_ns / 1e9 as duration_s
from store.steps
semi join store.pipelines using (run_id)
window same_run as (partition by run_id)
qualify step > min(step) over same_run or count(*) over same_run = 1
