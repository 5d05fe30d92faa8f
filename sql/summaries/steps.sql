-- One row per step. A marked step lasts as long as its longest mark, whatever the clocks say.
-- Any other lasts until the last rank has finished it, if their clocks could be aligned.
with bounds as (
    select
        step,
        min(start_ns) as first_ns,
        max(end_ns) as end_ns,
        max(end_ns - start_ns) as longest_ns,
        max(period) as period,
        count(*) as ranks,
        sum(compute_ns)::bigint as compute_ns
    from rank_steps
    join (select rank, step, period from windows) using (rank, step)
    group by step
),

method as (
    select steps_from = 'optimizer' and bool_and(clock_offset_ns is not null) as end_to_end
    from features, ranks
    where spans > 0
    group by steps_from
)

select
    step,
    if(end_to_end, lag(end_ns, 1, first_ns) over (partition by period order by step), first_ns) as start_ns,
    if(end_to_end, greatest(end_ns - start_ns, 0), longest_ns) as duration_ns,
    ranks,
    compute_ns
from bounds
left join method on true
