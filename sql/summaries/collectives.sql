-- One row per operation, size and group size.
select
    operation,
    bytes,
    group_size,
    count(*) as calls,
    sum(duration_ns)::bigint as total_ns,
    median(duration_ns) as median_ns
from transfers
group by all
