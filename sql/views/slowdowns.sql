-- One row per measured pipeline, and one for each of its stages, ranks and phases: how much the
-- item's uneven times lengthen a step. Steps are replayed in their recorded order. The ideal gives
-- every pass the mean time of its phase, and every transfer the median, without its waiting.
-- scope: run, stage, rank or phase.
-- item: the stage's or rank's number, or the phase: forward, backward, weight, transfer, sync or
--   optimizer. NULL for the run.
-- slowdown: the replay in which only the item keeps its recorded times, over the ideal. 1.2 is a
--   fifth longer.
-- lost_usd: what that extra time costs over the run's traced steps, in US dollars. Items overlap,
--   so they do not add up to the run's.
-- speedup: the recorded replay, over the one in which only the item gets the ideal's times: what
--   mending it alone would gain.
-- cause: slow rank, heavy stage, uneven microbatches, slow transfer, slow sync or slow optimizer.
--   It is on the run's row and on that of the item to blame, if the run's slowdown is 1.05 or more.
-- stage: the pipeline stage of a stage or a rank, as in `ranks`.
-- lost_s: the extra seconds of one step, at least 0.
-- ideal_step_s: the seconds of the ideal step. It has no pauses between passes or between steps.
-- replayed_steps: how many steps the figures are means of. A long run is sampled evenly.
with traced as (
    select run_id, count(*) as steps
    from store.steps
    group by run_id
)

select
    r.run_id,
    r.experiment,
    r.version,
    r.run,
    s.scope,
    s.item,
    s.alone_s / s.ideal_s as slowdown,
    r.usd_per_hour / 3600 * t.steps * greatest(s.alone_s - s.ideal_s, 0) as lost_usd,
    s.recorded_s / nullif(s.without_s, 0) as speedup,
    s.cause,
    s.stage,
    greatest(s.alone_s - s.ideal_s, 0) as lost_s,
    s.ideal_s as ideal_step_s,
    s.steps as replayed_steps
from store.slowdowns as s
join _runs as r using (run_id)
left join traced as t using (run_id)
