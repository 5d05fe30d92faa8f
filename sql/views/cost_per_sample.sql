-- One row per run that says how many samples it trained on.
-- origin: measured or simulated.
-- instance_type: the kind of machine.
-- instance_count: how many of them.
-- samples: samples trained on, counted again in each epoch.
-- samples_per_s: samples over the run's duration.
-- cost_usd: the whole run's cost, in US dollars.
-- sample_cost_usd: cost of one sample, in US dollars.
-- samples_per_usd: samples for one US dollar.
select
    run_id,
    experiment,
    version,
    run,
    origin,
    instance_type,
    instance_count,
    samples,
    samples / nullif(duration_s, 0) as samples_per_s,
    cost_usd,
    cost_usd / samples as sample_cost_usd,
    samples / nullif(cost_usd, 0) as samples_per_usd
from _runs
where samples > 0
