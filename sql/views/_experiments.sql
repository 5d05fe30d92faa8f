-- One row per experiment, with its totals. A count of none is NULL, so that pages leave it out.
-- spent_usd: what its priced, measured runs cost, in US dollars.
-- unpriced_runs: how many measured runs that sum lacks.
select
    experiment,
    count(*) as runs,
    nullif(count(distinct version) filter (version > 0), 0) as versions,
    nullif(count(*) filter (origin = 'simulated'), 0) as simulated,
    nullif(count(*) filter (status = 'running'), 0) as running,
    nullif(count(*) filter (status = 'failed'), 0) as failed,
    sum(cost_usd) filter (origin = 'measured') as spent_usd,
    nullif(count(*) filter (origin = 'measured' and cost_usd is null), 0) as unpriced_runs,
    max(added_at) as last_added_at
from _runs
group by experiment
