-- One row per operation whose time differs between two runs. No rows unless both have operations.
-- operation: its name, with its kind and phase as in `operations`.
-- before_s: its seconds in the first run; 0 if only the second has it.
-- after_s: its seconds in the second run.
-- change_s: after_s − before_s.
-- per: step and rank where both runs have steps, so that runs of different lengths compare;
--   else run.
create macro _operation_changes(before_id, after_id) as table
with chosen as (
    select
        run_id, name, kind, phase, is_work,
        if(bool_and(per_step_s is not null) over (), per_step_s, total_s) as seconds,
        if(bool_and(per_step_s is not null) over (), 'step and rank', 'run') as per
    from operations
    where run_id in (before_id, after_id)
    qualify is_work or (kind = 'wait' and phase is not null) or not bool_or(is_work) over ()
)

select
    name as operation,
    kind,
    phase,
    coalesce(sum(seconds) filter (run_id = before_id), 0) as before_s,
    coalesce(sum(seconds) filter (run_id = after_id), 0) as after_s,
    after_s - before_s as change_s,
    per
from chosen
where (select count(distinct run_id) from chosen) = 2
group by name, kind, phase, per
having abs(change_s) > 1e-9
