-- One row: the steps that every rank recorded, and how many rows passes.sql has for a step.
with whole_steps as (
    select step
    from windows
    group by step
    qualify count(*) = max(count(*)) over ()
)

select
    (select list(step order by step) from whole_steps) as steps,
    sum(calls) // (select greatest(count(distinct step), 1) from windows) as passes,
    count(distinct rank) as ranks
from span_counts
where kind = 'compute' and phase in ('forward', 'loss', 'backward', 'weight')
    or kind <> 'wait' and phase in ('sync', 'optimizer')
