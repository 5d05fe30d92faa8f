-- Months in which the spend has passed the budget, or the total if it has.
select
    if($period = 'month', strftime(month, '%Y-%m'), 'total') as period,
    $budget_usd as budget_usd,
    round(sum(cost_usd), 2) as spent_usd,
    sum(unpriced_runs) as unpriced_runs
from cost_by_month
where experiment glob $experiment
group by 1
having sum(cost_usd) > $budget_usd
order by 1
