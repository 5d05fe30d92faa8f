-- One row per run, collective operation, message size and group size. A collective's duration
-- includes the wait for its last member, so the bandwidths are what the job achieved.
-- operation: allreduce, allgather, reducescatter, alltoall, broadcast, send and so on.
-- bytes: the larger of its input and output, where the trace says.
-- group_size: how many ranks take part, where the trace says.
-- calls: how many spans, on all ranks.
-- total_s: the sum of their durations, in seconds.
-- median_s: their median duration, in seconds.
-- bytes_per_s: bytes over the mean duration.
-- bus_bytes_per_s: bytes_per_s scaled to the traffic on each link, as nccl-tests scales it.
--   Compare this with the hardware's peak.
select
    r.run_id,
    r.experiment,
    r.version,
    r.run,
    c.operation,
    c.bytes,
    c.group_size,
    c.calls,
    c.total_ns / 1e9 as total_s,
    c.median_ns / 1e9 as median_s,
    c.bytes * 1e9 * c.calls / nullif(c.total_ns, 0) as bytes_per_s,
    bytes_per_s * case
        when c.operation = 'allreduce' then 2 * (c.group_size - 1) / nullif(c.group_size, 0)
        when c.operation in ('allgather', 'reducescatter', 'alltoall', 'gather', 'scatter')
            then (c.group_size - 1) / nullif(c.group_size, 0)
        else 1
    end as bus_bytes_per_s
from store.collectives as c
join _runs as r using (run_id)
