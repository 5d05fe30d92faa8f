-- One row per run that counts its tokens: those tokens, spread evenly over the steps that it did.
create macro _tokens_per_step_of(ids) as table
with launched as (
    select run_id, max(last_step) - min(first_step) + 1 as steps
    from attempts
    where list_contains(ids, run_id)
    group by run_id
),

logged as (
    select run_id, max(step) - min(step) + 1 as steps
    from metrics
    where list_contains(ids, run_id)
    group by run_id
)

select run_id, t.tokens / nullif(coalesce(launched.steps, logged.steps), 0) as tokens_per_step
from throughput as t
left join launched using (run_id)
left join logged using (run_id)
where list_contains(ids, run_id)
