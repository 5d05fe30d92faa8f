-- One row per stretch of a second or more in which all the GPUs that a run used on a host were
-- under 5% busy, with the reads then. Idle time before and after the logged job is left out.
-- host: the machine, where the monitor or the file's name says.
-- started_at: the first idle sample.
-- ended_at: the next busy sample or, if none came, one interval after the last.
-- duration_s: its length in seconds.
-- epoch: the epoch in which it began, if any.
-- phase: the phase in which it began: init, train, eval or checkpoint.
-- read_calls: read calls that began in it, else block reads; NULL without an I/O trace.
-- read_bytes: bytes read in it, from the same source as in `epoch_utilisation`.
-- written_bytes: bytes written in it, such as a checkpoint.
-- read_latency_ns: mean latency of those reads, in nanoseconds.
-- max_read_latency_ns: the longest of them, in nanoseconds.
-- run_read_latency_ns: mean latency of all the run's reads, to compare with, in nanoseconds.
-- cost_usd: its length at the hourly price of its host, or else of all hosts, in US dollars.
with traffic as (
    select
        s.run_id,
        s.host,
        s.started_at,
        sum(t.calls) filter (t.direction = 'read') as read_calls,
        sum(t.bytes) filter (t.direction = 'read') as read_bytes,
        sum(t.bytes) filter (t.direction = 'write') as written_bytes,
        weighted_avg(if(t.direction = 'read', t.mean_latency_ns, null), t.calls) as read_latency_ns,
        max(t.max_latency_ns) filter (t.direction = 'read') as max_read_latency_ns
    from _idle_stretches as s
    -- Traced calls are summed by the second.
    join _io_traffic as t
        on s.run_id = t.run_id
        and t.moment >= date_trunc('second', s.started_at + interval 500 milliseconds)
        and t.moment < date_trunc('second', s.ended_at + interval 500 milliseconds)
    group by all
),

whole_runs as (
    select
        run_id,
        weighted_avg(if(direction = 'read', mean_latency_ns, null), calls) as run_read_latency_ns,
        max(0) filter (direction = 'read' and calls > 0) as no_reads,
        max(0) filter (direction = 'write' and calls > 0) as no_writes
    from _io_traffic
    group by run_id
)

select
    s.run_id, -- not r's: this way a filter on it reaches the samples
    r.experiment,
    r.version,
    r.run,
    s.host,
    s.started_at,
    s.ended_at,
    epoch(s.ended_at - s.started_at) as duration_s,
    if(s.started_at < e.ended_at, e.epoch, null) as epoch,
    (
        select arg_max(p.kind, p.started_at) from store.phases as p
        where p.run_id = s.run_id and s.started_at >= p.started_at
            and coalesce(s.started_at < p.ended_at, true)
    ) as phase,
    coalesce(t.read_calls, w.no_reads)::bigint as read_calls,
    coalesce(t.read_bytes, w.no_reads)::bigint as read_bytes,
    coalesce(t.written_bytes, w.no_writes)::bigint as written_bytes,
    t.read_latency_ns,
    t.max_read_latency_ns,
    w.run_read_latency_ns,
    r.usd_per_hour / if(s.host is null, 1, coalesce(r.instance_count, 1)) / 3600
        * epoch(s.ended_at - s.started_at) as cost_usd
from _idle_stretches as s
join _runs as r using (run_id)
asof left join _timed_epochs as e on s.run_id = e.run_id and s.started_at >= e.started_at
left join traffic as t
    on s.run_id = t.run_id and s.started_at = t.started_at and s.host is not distinct from t.host
left join whole_runs as w on s.run_id = w.run_id
order by r.experiment, r.version, r.run, s.started_at
