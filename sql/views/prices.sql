-- One row per kind of machine and date on which its price was noted.
-- instance_type: the provider's name for the machine, or your own.
-- price_date: the first day on which the price holds.
-- usd_per_hour: on-demand price of one machine, in US dollars.
-- spot_usd_per_hour: spot price of one machine, in US dollars.
-- region: where the price holds.
-- source: where the price came from.
select
    arg_max(instance_type, shipped) as instance_type,
    price_date,
    -- On one date, the user's price outranks the shipped one.
    arg_min(usd_per_hour, shipped) filter (not spot) as usd_per_hour,
    arg_min(usd_per_hour, shipped) filter (spot) as spot_usd_per_hour,
    arg_min(region, (shipped, spot)) as region,
    arg_min(source, (shipped, spot)) as source
from store.prices
group by lower(instance_type), price_date
