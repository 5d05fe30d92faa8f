-- One row per rank and step. The sums are NULL for a rank whose work was not traced, or is not known.
select
    rank,
    step,
    start_ns,
    end_ns,
    coalesce(in_step.work_ns, 0) + 0 * overall.work_ns as work_ns,
    coalesce(in_step.compute_ns, 0) + 0 * overall.compute_ns as compute_ns,
    coalesce(in_step.communication_ns, 0) + 0 * overall.communication_ns as communication_ns,
    coalesce(in_step.overlap_ns, 0) + 0 * overall.overlap_ns as overlap_ns
from windows
left join coverage as in_step using (rank, step)
left join rank_sums as overall using (rank)
