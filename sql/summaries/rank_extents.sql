-- One row per rank, as it is stored, and when its last span ends.
with paces as (
    select rank, greatest(sum(end_ns - start_ns) // count(*), 1)::bigint as step_pace_ns
    from windows
    group by rank
)

select ranks.* exclude (first_ns, last_ns, files), step_pace_ns, last_ns - zero_ns as end_ns
from ranks
left join paces using (rank)
order by rank
