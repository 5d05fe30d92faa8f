-- One row per rank and step, with the period that it ends in. It cannot start in an earlier one.
select
    bounds.rank,
    step,
    if(
        start_ns + zero_ns < earlier_last_ns, greatest(periods.first_ns - zero_ns, start_ns), start_ns
    ) as start_ns,
    end_ns,
    coalesce(period, 1) as period
from step_bounds as bounds
join ranks using (rank)
asof left join (
    select *, lag(last_ns) over (partition by rank order by period) as earlier_last_ns from periods
) as periods on periods.rank = bounds.rank and end_ns + zero_ns > periods.first_ns
