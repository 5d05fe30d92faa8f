-- One row per name, kind and phase: the 1,000 that take most time, of work and of the rest each.
with totals as (
    select
        name,
        kind,
        phase,
        kind <> 'wait' and counts_as_work(is_work) as is_work,
        count(distinct rank) as ranks,
        sum(calls)::bigint as calls,
        sum(total_ns)::bigint as total_ns,
        max(longest_ns) as longest_ns
    from span_counts
    where kind is not null and phase is distinct from 'step' and category is distinct from 'Trace'
    group by all
)

select *, if(is_work, total_ns / nullif(sum(total_ns) over alike, 0), null) as work_fraction
from totals
window alike as (partition by is_work)
qualify row_number() over (alike order by total_ns desc, name) <= 1000
