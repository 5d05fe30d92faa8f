-- One row per reading of a hardware monitor. A value that the monitor left out has no row.
-- host: the machine, where the monitor or the file's name says.
-- device: gpu0, gpu1 and so on, cpu, a core such as cpu3, memory, or a disk's name.
-- name: what was measured, with its unit, the same for every monitor: busy_fraction (0 to 1),
--   memory_bytes, power_w, temperature_c, read_bytes_per_s, written_bytes_per_s and others.
-- value: the reading, in that unit.
-- sampled_at: when it was taken; NULL if the monitor wrote no times.
-- sample: the monitor's round, from 1, which orders readings that have no time.
-- source: the file that it came from, as `path` in `sources`.
select
    r.run_id,
    r.experiment,
    r.version,
    r.run,
    s.host,
    s.device,
    s.name,
    s.value,
    s.sampled_at,
    s.sample,
    s.source
from _device_samples as s
join _runs as r using (run_id)
