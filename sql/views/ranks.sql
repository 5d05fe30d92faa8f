-- One row per run and rank.
-- rank: the process's number in its job, from 0.
-- host: the machine that it ran on, where the files say.
-- device: the model of its GPU, where the files say.
-- stage: its pipeline stage, from 0.
-- clock_offset_s: how far its clock runs ahead of the lowest rank's, in seconds. NULL when there was
--   nothing to align on. Times in the other views are already corrected by it.
-- aligned_on: the evidence for the offset: collectives, sends or shared clock. The lowest rank is
--   the reference.
-- spans: how many spans it has.
-- clock_zero_ns: what its own clock read at the run's start. Add it to a span's start_ns to get the
--   time that the file gave, in nanoseconds.
select
    r.run_id,
    r.experiment,
    r.version,
    r.run,
    k.rank,
    k.host,
    k.device,
    k.stage,
    k.clock_offset_ns / 1e9 as clock_offset_s,
    k.aligned_on,
    k.spans,
    k.zero_ns as clock_zero_ns
from store.ranks as k
join _runs as r using (run_id)
