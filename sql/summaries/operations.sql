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
),

own as (
    select totals.*, if(is_work, coalesce(self_ns, total_ns), null) as self_ns
    from totals
    left join (select operation, sum(self_ns)::bigint as self_ns from self_times group by all)
        on operation = hash(name, kind, phase)
)

select *, self_ns / nullif(sum(self_ns) over (), 0) as work_fraction
from own
qualify row_number() over (partition by is_work order by total_ns desc, name) <= 1000
