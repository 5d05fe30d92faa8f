-- The steps that spans give. One with no known compute has no bubble.
select
    run_id,
    step,
    duration_ns / 1e9 as duration_s,
    case
        when compute_ns is not null and duration_ns > 0
            then greatest(1 - compute_ns / (ranks * duration_ns), 0)
    end as bubble_fraction,
    start_ns,
    start_ns + duration_ns as end_ns,
    ranks
from store.steps
