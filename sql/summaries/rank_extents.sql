-- One row per rank, as it is stored, and when its last span ends.
with ends as (
    select rank, max(last_ns) as last_ns
    from census
    where kind is not null or phase = 'step'
    group by rank
),

paces as (
    select rank, greatest((max(end_ns) - min(start_ns)) // count(*), 1) as step_pace_ns
    from windows
    group by rank
)

select ranks.*, step_pace_ns, last_ns - zero_ns as end_ns
from ranks
left join ends using (rank)
left join paces using (rank)
order by rank
