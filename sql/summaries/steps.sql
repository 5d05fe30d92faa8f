-- One row per step. A marked step lasts as long as its longest mark, whatever the clocks say.
-- Any other lasts until the last rank has finished it.
with bounds as (
    select
        step,
        min(start_ns) as first_ns,
        max(end_ns) as end_ns,
        max(end_ns - start_ns) as longest_ns,
        count(*) as ranks,
        sum(compute_ns)::bigint as compute_ns
    from rank_steps
    group by step
)

select
    step,
    if(
        steps_from = 'optimizer', lag(end_ns, 1, first_ns) over (order by step), first_ns
    ) as start_ns,
    if(steps_from = 'optimizer', greatest(end_ns - start_ns, 0), longest_ns) as duration_ns,
    bounds.ranks,
    compute_ns
from bounds, traits
