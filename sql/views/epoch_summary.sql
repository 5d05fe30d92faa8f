-- One row per run that has epochs.
-- epochs: how many epochs ran to their end.
-- mean_epoch_s: their mean length in seconds.
-- std_epoch_s: the sample standard deviation of their lengths, in seconds; NULL for one epoch.
-- mean_epoch_cost_usd: their mean cost in US dollars.
-- std_epoch_cost_usd: the sample standard deviation of their costs, in US dollars.
select
    run_id,
    experiment,
    version,
    run,
    count(*) as epochs,
    favg(duration_s) as mean_epoch_s,
    stddev_samp(duration_s) as std_epoch_s,
    favg(cost_usd) as mean_epoch_cost_usd,
    stddev_samp(cost_usd) as std_epoch_cost_usd
from epochs
group by all
