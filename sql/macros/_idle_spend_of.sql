-- The priced rows of `idle_cost` for one experiment or, given '', for all.
-- wasted_usd: what went on idle devices and on GPUs that were never used, in US dollars.
-- working_usd: the rest of the run's cost.
-- total_usd: wasted_usd, summed over all of these runs.
-- runs: how many they are.
create macro _idle_spend_of(chosen) as table
select
    *,
    idle_usd + coalesce(unused_gpu_usd, 0) as wasted_usd,
    cost_usd - wasted_usd as working_usd,
    sum(wasted_usd) over () as total_usd,
    count(*) over () as runs
from idle_cost
where chosen in ('', experiment) and idle_usd is not null
