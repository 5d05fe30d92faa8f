-- Reads and writes over time. Each direction comes from the best kind of source that the run has.
with traced as (
    select
        run_id,
        started_at as moment,
        replace(operation, 'block_', '') as direction,
        if(operation like 'block%', 'block requests', 'calls') as basis,
        calls,
        bytes,
        mean_latency_ns,
        max_latency_ns
    from store.io_sums
    where operation in ('read', 'write', 'block_read', 'block_write')
),

-- Two monitors of one host see the same bytes. Where they overlap, the earlier one counts.
monitors as (
    select
        run_id,
        source,
        host,
        max(max(sampled_at)) over (
            partition by run_id, coalesce(host, source)
            order by min(sampled_at), source
            rows between unbounded preceding and 1 preceding
        ) as covered_until
    from _disk_traffic
    group by run_id, source, host
),

monitored as (
    select d.run_id, d.sampled_at as moment, d.direction, 'disk monitor' as basis, d.bytes
    from _disk_traffic as d
    join monitors as m
        on d.run_id = m.run_id and d.source = m.source and d.host is not distinct from m.host
    where coalesce(d.sampled_at > m.covered_until, true)
),

all_sources as (
    select *, list_position(['calls', 'block requests', 'disk monitor'], basis) as preference
    from (from traced union all by name from monitored)
)

select * exclude (preference)
from all_sources
qualify preference = min(preference) over (partition by run_id, direction)
