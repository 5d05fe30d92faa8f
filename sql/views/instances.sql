-- One row per kind of machine in the catalogue, with its latest prices.
-- instance_type: the provider's name for it, or your own.
-- provider: aws, gcp, or what you gave.
-- vcpus: virtual CPUs.
-- memory_gib: main memory, in GiB.
-- cpu_model: the processor.
-- gpus: how many GPUs it has; below 1 for a slice of one.
-- gpu_name: their model.
-- gpu_memory_gib: memory of each GPU or slice, in GiB.
-- network_gbps: baseline network bandwidth, in gigabits per second.
-- usd_per_hour: latest on-demand price of one machine, in US dollars.
-- spot_usd_per_hour: latest spot price of one machine, in US dollars.
-- price_date: date of the latest price.
with specs as (
    -- Column by column, what the user gave outranks what was shipped.
    select
        lower(instance_type) as instance_key,
        arg_max(instance_type, shipped) as instance_type,
        arg_min(columns(* exclude (instance_type, shipped)), shipped)
    from store.instances
    group by instance_key
),

latest_prices as (
    select
        lower(instance_type) as instance_key,
        arg_max(usd_per_hour, price_date) as usd_per_hour,
        arg_max(spot_usd_per_hour, price_date) as spot_usd_per_hour,
        max(price_date) as price_date
    from prices
    group by instance_key
)

select * exclude (instance_key)
from specs
left join latest_prices using (instance_key)
