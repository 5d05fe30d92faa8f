-- One row per experiment and month, over measured runs. A run counts in the month that it began.
-- month: the month's first day, in UTC.
-- runs: how many runs began in it.
-- unpriced_runs: how many of those have no cost, for want of a price or a duration.
-- machine_hours: their hours, times their machines.
-- cost_usd: what the priced runs cost, in US dollars.
-- unfinished_usd: the part of that spent on failed and incomplete runs, in US dollars.
-- spot_usd: the part of it spent on spot machines, in US dollars.
-- guessed_runs: how many of the runs have only a file's time for their start.
select
    experiment,
    date_trunc('month', timezone('UTC', started_at))::date as month,
    count(*) as runs,
    count(*) - count(cost_usd) as unpriced_runs,
    sum(duration_s * coalesce(instance_count, 1)) / 3600 as machine_hours,
    sum(cost_usd) as cost_usd,
    sum(cost_usd * (status in ('failed', 'incomplete'))::integer) as unfinished_usd,
    sum(cost_usd * coalesce(spot, false)::integer) as spot_usd,
    count(*) filter (started_at_source = 'file time') as guessed_runs
from _runs
where origin = 'measured'
group by all
order by experiment, month
