-- The mean results of these runs: a row for each strategy, and one for the runs that have none.
-- Seeds, repeats and a sweep's points are averaged. `seeds` lists those that they were planned with.
create macro _mean_results_of(ids) as table
with chosen as (
    -- A schedule that was simulated again owes its routes or its order to its parent's seed.
    select
        r.run_id, r.duration_s, r.cost_usd,
        coalesce(r.seed, parent.seed) as seed,
        if(r.made_by = 'plan', r.seed::varchar, r.run_id) as draw
    from runs as r
    left join store.runs as parent on parent.run_id = r.parent_run_id
    where r.run_id in (select unnest(ids))
),

-- Planning again with the same seed gives the same plan, which must not count twice.
results as (
    select distinct on (s.strategy, c.draw)
        s.strategy, c.seed, s.pipeline_s, s.sync_s, s.iteration_s, c.duration_s, c.cost_usd,
        step_summary.median_step_s, epoch_summary.mean_epoch_s
    from chosen as c
    left join schedules as s using (run_id)
    left join step_summary using (run_id)
    left join epoch_summary using (run_id)
)

select
    strategy,
    list(distinct seed order by seed) filter (seed is not null) as seeds,
    avg(pipeline_s) as pipeline_s,
    avg(sync_s) as sync_s,
    avg(iteration_s) as iteration_s,
    avg(duration_s) filter (strategy is null) as duration_s,
    avg(median_step_s) filter (strategy is null) as median_step_s,
    avg(mean_epoch_s) as mean_epoch_s,
    avg(cost_usd) as cost_usd
from results
group by strategy
