-- One row per run, rank and step. Work that crosses a step's boundary is split there, so
-- compute_s + exposed_communication_s + other_work_s + wait_s = duration_s.
-- rank: the process's number in its job, from 0.
-- step: as in `steps`.
-- duration_s: seconds that the step took on this rank.
-- compute_s: seconds in which it computed.
-- communication_s: seconds in which it communicated. NULL if the format does not record that.
-- exposed_communication_s: seconds of communication that compute does not cover.
-- other_work_s: seconds with nothing but copies or I/O.
-- wait_s: seconds with no work at all, spent waiting for a peer or for the host.
-- start_ns: its start on the clock of `spans`, in nanoseconds.
-- end_ns: its end on that clock.
select
    r.run_id,
    r.experiment,
    r.version,
    r.run,
    s.rank,
    s.step,
    (s.end_ns - s.start_ns) / 1e9 as duration_s,
    s.compute_ns / 1e9 as compute_s,
    s.communication_ns / 1e9 as communication_s,
    (s.communication_ns - s.overlap_ns) / 1e9 as exposed_communication_s,
    (s.work_ns - s.compute_ns - coalesce(s.communication_ns - s.overlap_ns, 0)) / 1e9 as other_work_s,
    (s.end_ns - s.start_ns - s.work_ns) / 1e9 as wait_s,
    s.start_ns,
    s.end_ns
from store.rank_steps as s
join _runs as r using (run_id)
