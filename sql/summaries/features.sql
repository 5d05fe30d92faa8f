-- One row: what the run's spans offer, which decides how they are summed.
select
    coalesce(bool_or(is_work), false) as has_device_work,
    case
        when bool_or(phase = 'step') then 'marks'
        when count(first_step) > 0 then 'numbers'
        else 'optimizer'
    end as steps_from,
    coalesce(bool_or(kind is null and category = 'clock restart'), false) as clock_restarts,
    coalesce(bool_or(phase = 'backward'), false) as has_passes,
    coalesce(bool_or(kind = 'communication'), false) as has_transfers,
    coalesce(bool_or(kind = 'copy'), false) as has_copies,
    coalesce(bool_or(kind = 'io'), false) as has_io,
    coalesce(bool_or(category in ('kernel', 'Kernel')), false) as has_kernels,
    coalesce(bool_or(loads_data(kind, name)), false) as has_loader,
    coalesce(if(has_device_work, bool_or(is_work and process = ''), true), false) as work_nests,
    -- With no compute that a rule knows, some of the spans that none knows may be compute.
    coalesce(
        bool_or(kind in ('compute', 'other') and is_work)
        or not has_device_work and bool_or(kind in ('compute', 'other') and is_work is null)
        or not bool_or(kind = 'other' and phase is null and lower(coalesce(category, '')) not in (
            'user_annotation', 'gpu_user_annotation', 'cpu_op', 'operator', 'cuda_runtime',
            'cuda_driver', 'runtime', 'trace', 'overhead'
        )),
        false
    ) as knows_compute,
    count(distinct rank) as ranks
from span_counts
where kind is not null or phase = 'step'
