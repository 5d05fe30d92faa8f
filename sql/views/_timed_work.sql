-- The stretches in which a run trained: its logged steps, else its traced steps, else its epochs.
with with_logged_steps as (
    select run_id from store.series where table_name = 'logged_steps'
),

with_epochs as (
    select run_id from store.epochs where duration_s is not null
),

-- A profile covers a few steps of a run, and epochs all of it.
traced as (
    select
        s.run_id, 1 as attempt, s.step, s.duration_ns / 1e9 as duration_s,
        make_timestamptz(epoch_us(r.started_at) + s.start_ns // 1000) as started_at,
        false as is_abandoned
    from store.steps as s
    join store.runs as r using (run_id)
    where s.run_id not in (from with_logged_steps union all from with_epochs)
)

from _logged_steps
union all by name
select run_id, attempt, epoch, started_at, duration_s, is_abandoned
from store.epochs
where duration_s is not null and run_id not in (from with_logged_steps)
union all by name
from traced
