-- Traced calls by operation and slice of time. A slice starts at each whole second and at each
-- edge of an epoch, so sums over epochs are exact.
with calls as (
    select operation, bytes, latency_ns, start_ns + $offset_ns as start_ns
    from read_parquet($path, hive_partitioning = false)
),

edges as (
    select distinct unnest($edges::bigint[]) as edge_ns
)

select
    operation,
    greatest(start_ns // 1_000_000_000 * 1_000_000_000, edge_ns) as started_at,
    count(*) as calls,
    try_cast(sum(bytes) as bigint) as bytes,
    avg(latency_ns) as mean_latency_ns,
    max(latency_ns) as max_latency_ns
from calls
asof left join edges on start_ns >= edge_ns
-- A clock that reads earlier than 1973 counts from the host's boot, and lines up with nothing.
where start_ns > 1e17
group by all
