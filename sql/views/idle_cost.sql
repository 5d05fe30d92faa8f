-- One row per measured run that has a trace or a GPU monitor: the money spent on idle devices.
-- basis: trace, or gpu monitor for a run without one.
-- idle_fraction: by a trace, the ranks' idle time over their windows; by a monitor, 1 less the
--   mean busy fraction of the GPUs that the run used. 0 to 1.
-- cost_usd: the whole run's cost, in US dollars.
-- idle_usd: idle_fraction of the cost of the devices that the run used, in US dollars.
-- bubble_usd: what steps cost while ranks did not compute, communication included, in US dollars.
--   It overlaps idle_usd.
-- unused_gpus: GPUs that the monitor saw and the run never used.
-- unused_gpu_usd: their share of the machines' cost, in US dollars.
with traced as (
    select run_id, sum(idle_s) / nullif(sum(window_s), 0) as idle_fraction
    from rank_utilisation
    group by run_id
),

monitored as (
    select
        run_id,
        1 - avg(busy_fraction) filter (used) as idle_fraction,
        count(*) filter (not used) as unused_gpus,
        avg((not used)::integer) as unused_share
    from store.gpu_sums
    group by run_id
),

-- Only traced steps have bubbles, and logged ones may be millions.
bubbles as (
    select run_id, sum(bubble_fraction * cost_usd) as bubble_usd
    from steps
    where start_ns is not null
    group by run_id
),

shares as (
    select
        run_id,
        if(t.idle_fraction is null, 'gpu monitor', 'trace') as basis,
        coalesce(t.idle_fraction, m.idle_fraction, if(m.unused_share = 1, 1, null)) as idle_fraction,
        m.unused_gpus,
        m.unused_share
    from traced as t
    full join monitored as m using (run_id)
)

select
    r.run_id,
    r.experiment,
    r.version,
    r.run,
    s.basis,
    s.idle_fraction,
    r.cost_usd,
    r.usd_per_hour / 3600 * r.duration_s * (1 - coalesce(s.unused_share, 0)) * s.idle_fraction
        as idle_usd,
    b.bubble_usd,
    s.unused_gpus,
    r.usd_per_hour / 3600 * r.duration_s * s.unused_share as unused_gpu_usd
from shares as s
join _runs as r using (run_id)
left join bubbles as b using (run_id)
where r.origin = 'measured'
