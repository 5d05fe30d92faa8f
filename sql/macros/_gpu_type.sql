-- The name in `gpu_types` for a driver's or a cloud's spelling. A chip that comes in two sizes is
-- the larger unless the name or `memory_gib` says otherwise.
create macro _gpu_chip(name) as
    regexp_extract(upper(name), '(?:^|[^A-Z0-9])((?:G?[ABHLTV]|MI)\d+[A-Z]?)(?:$|[^A-Z0-9])', 1);

create macro _gpu_size_gb(name) as
    try_cast(regexp_extract(upper(name), '(\d+) ?GI?B?(?:$|[^A-Z0-9])', 1) as double);

create macro _gpu_type(name, memory_gib) as
    case
        -- A slice has only a part of the GPU's rates.
        when name ilike '%mig%' then null
        when _gpu_chip(name) = 'V100'
            then if(coalesce(_gpu_size_gb(name), memory_gib) < 24, 'V100-16GB', 'V100-32GB')
        when _gpu_chip(name) = 'A100'
            then if(name ilike '%pcie%', 'A100-PCIe', 'A100')
                || if(coalesce(_gpu_size_gb(name), memory_gib) < 60, '-40GB', '-80GB')
        when _gpu_chip(name) = 'H100' and name ilike '%nvl' then 'H100-NVL'
        when _gpu_chip(name) = 'H100' then if(name ilike '%pcie%', 'H100-PCIe', 'H100-80GB')
        when _gpu_chip(name) = 'H200' and name ilike '%nvl' then null
        when _gpu_chip(name) = 'T4G' then 'T4'
        else nullif(_gpu_chip(name), '')
    end
