-- One row per run and rank that did any work: kernels and copies, or a pipeline's compute, send and
-- optimizer spans. Waiting for a peer is not work. Each time is the length of a union, not a sum.
-- rank: the process's number in its job, from 0.
-- window_s: seconds from the start of its first work to the end of its last, and in a pipeline
--   its whole steps. Time between profiler cycles or attempts is left out.
-- compute_s: seconds in which it computed. NULL, as is idle_s, if no rule knows its compute.
-- communication_s: seconds in which it communicated. NULL if the format does not record that.
-- idle_s: seconds of the window with no work of any kind.
-- compute_fraction: compute_s over window_s, 0 to 1.
-- overlap_fraction: share of communication that compute covers, 0 to 1. NULL without communication.
-- exposed_communication_s: seconds of communication that compute does not cover.
-- copy_s: seconds in which it copied or set memory.
-- io_s: seconds in which it read or wrote storage.
-- basis: device, or host for a run with no device work, whose host operations are counted instead.
-- data_wait_fraction: share of its steps in which it waited for its data loader with nothing to
--   compute, 0 to 1. NULL if the trace shows no data loader.
select
    r.run_id,
    r.experiment,
    r.version,
    r.run,
    s.rank,
    s.window_ns / 1e9 as window_s,
    s.compute_ns / 1e9 as compute_s,
    s.communication_ns / 1e9 as communication_s,
    (s.window_ns - s.work_ns) / 1e9 as idle_s,
    s.compute_ns / nullif(s.window_ns, 0) as compute_fraction,
    s.overlap_ns / nullif(s.communication_ns, 0) as overlap_fraction,
    (s.communication_ns - s.overlap_ns) / 1e9 as exposed_communication_s,
    s.copy_ns / 1e9 as copy_s,
    s.io_ns / 1e9 as io_s,
    s.basis,
    s.data_wait_fraction
from store.rank_sums as s
join _runs as r using (run_id)
