-- One row per run and operation: its spans of one name, kind and phase. A run keeps the 1,000 that
-- take most time among its work, and 1,000 more among the rest. Host operations nest, so their
-- total times overlap.
-- name: the spans' name, such as a kernel's.
-- kind: compute, communication, copy, io, wait or other.
-- phase: in a pipeline: forward, loss, backward, weight, sync or optimizer.
-- is_work: whether utilisation counts it.
-- calls: how many spans, on all ranks.
-- total_s: the sum of their durations, in seconds.
-- mean_s: their mean duration, in seconds.
-- longest_s: the longest duration, in seconds.
-- per_step_s: seconds per step and rank, which compare across runs of different lengths and sizes.
--   NULL for a run without steps.
-- work_fraction: its share of the self time of all work, 0 to 1. NULL if it is not work.
-- ranks: how many ranks ran it.
-- self_s: total_s less the work nested inside it, in seconds. NULL if it is not work.
with step_counts as (
    select run_id, sum(ranks) as rank_steps
    from store.steps
    group by run_id
)

select
    r.run_id,
    r.experiment,
    r.version,
    r.run,
    o.name,
    o.kind,
    o.phase,
    o.is_work,
    o.calls,
    o.total_ns / 1e9 as total_s,
    o.total_ns / 1e9 / o.calls as mean_s,
    o.longest_ns / 1e9 as longest_s,
    o.total_ns / 1e9 / c.rank_steps as per_step_s,
    o.work_fraction,
    o.ranks,
    o.self_ns / 1e9 as self_s
from store.operations as o
join _runs as r using (run_id)
left join step_counts as c using (run_id)
