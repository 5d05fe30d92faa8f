-- One row per file, rank, lane and sort of event. Most later questions need no second pass over events.
select
    file,
    rank,
    coalesce(process, '') as process,
    coalesce(lane, '') as lane,
    name,
    category,
    kind,
    is_work,
    phase,
    event_type,
    count(*) as calls,
    min(step) as first_step,
    max(step) as last_step,
    sum(duration_ns)::bigint as total_ns,
    max(duration_ns) as longest_ns,
    min(start_ns) as first_ns,
    max(start_ns + coalesce(duration_ns, 0)) as last_ns
from events
group by all
