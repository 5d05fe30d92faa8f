-- One row: what the run's spans offer, which decides how they are summed.
select
    coalesce(bool_or(is_work), false) as has_device_work,
    case
        when bool_or(phase = 'step') then 'marks'
        when sum(numbered) > 0 then 'numbers'
        else 'optimizer'
    end as steps_from,
    coalesce(bool_or(kind is null and category = 'clock restart'), false) as clock_restarts,
    coalesce(bool_or(phase = 'backward'), false) as has_passes,
    coalesce(bool_or(kind = 'communication'), false) as has_transfers,
    count(distinct rank) as ranks
from span_counts
where kind is not null or phase = 'step'
