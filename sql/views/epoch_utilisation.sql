-- One row per epoch, with what the monitors saw from its start until just before its end.
-- epoch: its number, as in `epochs`.
-- gpu_busy_fraction: mean over the GPUs that the run used, 0 to 1.
-- cpu_busy_fraction: mean over all cores and hosts, 0 to 1. Waiting for I/O counts as busy.
-- read_bytes: bytes read: from read calls, else block requests, else disk monitors.
-- written_bytes: bytes written, by the same rule.
-- duration_s: the epoch's length in seconds.
-- gpus: how many GPUs the mean is over.
-- gpu_memory_bytes: the most memory in use on any one GPU, in bytes.
-- cpu_iowait_fraction: share of CPU time spent waiting for I/O, 0 to 1.
-- read_latency_ns: mean latency of read calls, else of block reads, in nanoseconds.
-- read_basis: where read_bytes comes from: calls, block requests or disk monitor.
with each_gpu as (
    select g.run_id, e.epoch, g.host, g.device, avg(g.busy_fraction) as busy_fraction
    from _gpu_samples as g
    asof join _timed_epochs as e on g.run_id = e.run_id and g.sampled_at >= e.started_at
    where g.sampled_at < e.ended_at and g.counts
    group by all
),

gpus as (
    select run_id, epoch, avg(busy_fraction) as gpu_busy_fraction, count(*) as gpus
    from each_gpu
    group by all
),

machines as (
    select
        s.run_id,
        e.epoch,
        avg(s.value) filter (s.device = 'cpu' and s.name = 'busy_fraction') as cpu_busy_fraction,
        avg(s.value) filter (s.name = 'iowait_fraction') as cpu_iowait_fraction,
        max(s.value) filter (s.device like 'gpu%' and s.name = 'memory_bytes') as gpu_memory_bytes
    from _device_samples as s
    asof join _timed_epochs as e on s.run_id = e.run_id and s.sampled_at >= e.started_at
    where s.sampled_at < e.ended_at
        and s.name in ('busy_fraction', 'iowait_fraction', 'memory_bytes')
    group by all
),

traffic as (
    select
        t.run_id,
        e.epoch,
        sum(t.bytes) filter (t.direction = 'read') as read_bytes,
        sum(t.bytes) filter (t.direction = 'write') as written_bytes,
        weighted_avg(if(t.direction = 'read', t.mean_latency_ns, null), t.calls) as read_latency_ns
    from _io_traffic as t
    asof join _timed_epochs as e on t.run_id = e.run_id and t.moment >= e.started_at
    where t.moment < e.ended_at
    group by all
),

bases as (
    select
        run_id,
        any_value(basis) filter (direction = 'read') as read_basis,
        any_value(basis) filter (direction = 'write') as write_basis
    from _io_traffic
    group by run_id
)

select
    e.run_id,
    e.experiment,
    e.version,
    e.run,
    e.epoch,
    g.gpu_busy_fraction,
    m.cpu_busy_fraction,
    -- A tracer's silence means no traffic. A monitor's means that it was not running.
    coalesce(t.read_bytes, if(is_timed and b.read_basis != 'disk monitor', 0, null))::bigint
        as read_bytes,
    coalesce(t.written_bytes, if(is_timed and b.write_basis != 'disk monitor', 0, null))::bigint
        as written_bytes,
    e.duration_s,
    g.gpus,
    m.gpu_memory_bytes::bigint as gpu_memory_bytes,
    m.cpu_iowait_fraction,
    t.read_latency_ns,
    b.read_basis
from (select *, started_at is not null and duration_s is not null as is_timed from epochs) as e
left join gpus as g using (run_id, epoch)
left join machines as m using (run_id, epoch)
left join traffic as t using (run_id, epoch)
left join bases as b using (run_id)
order by e.experiment, e.version, e.run, e.epoch
