-- The rows of `goodput` for those of some runs that lost money to restarts.
-- causes: why their attempts ended, where those say.
-- total_usd: lost_usd, summed over all of them.
-- runs: how many they are.
create macro _lost_spend_of(ids) as table
with endings as (
    select run_id, list(distinct cause order by cause) as causes
    from attempts
    where list_contains(ids, run_id) and cause is not null
    group by run_id
)

select *, sum(lost_usd) over () as total_usd, count(*) over () as runs
from goodput
left join endings using (run_id)
where list_contains(ids, run_id) and lost_usd > 0
