-- One row per run, with the results by which runs compare, whether measured or simulated.
-- origin: measured or simulated.
-- status: as in `runs`.
-- ranks: the number of ranks.
-- duration_s: wall time in seconds.
-- cost_usd: the whole run's cost, in US dollars.
-- step_s: the median step's length, in seconds.
-- step_cost_usd: what a step of that length costs, in US dollars.
-- bubble_fraction: the steps' bubble fractions weighted by their lengths, 0 to 1.
-- compute_fraction: the mean over ranks of the share of their window spent computing, 0 to 1.
-- exposed_communication_fraction: the same for communication that compute does not cover, 0 to 1.
-- mean_epoch_s: the mean epoch's length, in seconds.
-- mean_epoch_cost_usd: the mean epoch's cost, in US dollars.
-- gpu_busy_fraction: the mean over epochs of how busy monitors found the GPUs, 0 to 1.
-- data_wait_fraction: the mean over ranks of the share of a step spent waiting for the data loader,
--   0 to 1. NULL if the trace shows no data loader.
with utilisation as (
    select
        run_id,
        avg(compute_fraction) as compute_fraction,
        avg(data_wait_fraction) as data_wait_fraction,
        avg(exposed_communication_s / nullif(window_s, 0)) as exposed_communication_fraction
    from rank_utilisation
    group by run_id
),

monitored as (
    select run_id, avg(gpu_busy_fraction) as gpu_busy_fraction
    from epoch_utilisation
    group by run_id
)

select
    r.run_id, r.experiment, r.version, r.run,
    r.origin, r.status, r.ranks, r.duration_s, r.cost_usd,
    s.median_step_s as step_s,
    r.usd_per_hour / 3600 * s.median_step_s + coalesce(r.transfer_usd, 0) as step_cost_usd,
    s.bubble_fraction,
    u.compute_fraction,
    u.exposed_communication_fraction,
    e.mean_epoch_s,
    e.mean_epoch_cost_usd,
    m.gpu_busy_fraction,
    u.data_wait_fraction
from _runs as r
left join step_summary as s using (run_id)
left join utilisation as u using (run_id)
left join epoch_summary as e using (run_id)
left join monitored as m using (run_id)
