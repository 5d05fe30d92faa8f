-- One row per workload and hardware it was measured on: time against cost for one unit of work.
-- Rows compare when they share experiment, workload and unit.
-- workload: the runs' model, MLPerf benchmark, dataset and images; NULL if they name none.
-- unit: what is timed: an epoch, else a sample, else a median step, else a whole finished run.
-- instance_type: the kind of machine.
-- instance_count: how many of them.
-- spot: whether they were spot machines.
-- runs: how many priced runs the figures are over.
-- duration_s: seconds for one unit: the median over those runs, each weighing as much as the units
--   that it did. A mean would follow one run that hung.
-- cost_usd: the cost of that many seconds at the runs' mean price, in US dollars.
-- on_frontier: true if no other hardware is as fast and as cheap, and better in one of the two.
-- units: how many units those runs did together.
-- min_duration_s: the quickest run's seconds for one unit.
-- max_duration_s: the slowest run's.
-- min_cost_usd: the cheapest run's cost of one unit, in US dollars.
-- max_cost_usd: the dearest run's.
with paces as (
    select
        r.*,
        nullif(concat_ws(
            ' ', r.params ->> 'model', r.params ->> 'submission_benchmark', r.params ->> 'dataset',
            (r.params ->> 'images') || ' images'
        ), '') as workload,
        case
            when e.mean_epoch_s is not null
                then {unit: 'epoch', seconds: e.mean_epoch_s, units: e.epochs}
            when r.samples > 0
                then {unit: 'sample', seconds: r.duration_s / r.samples, units: r.samples}
            when s.median_step_s is not null
                then {unit: 'step', seconds: s.median_step_s, units: s.steps}
            when r.status = 'finished' then {unit: 'run', seconds: r.duration_s, units: 1}
        end as pace
    from _runs as r
    left join epoch_summary as e using (run_id)
    left join step_summary as s using (run_id)
    where r.origin = 'measured' and r.usd_per_hour is not null
),

weighed as (
    select
        *,
        sum(pace.units) over (same_choice order by pace.seconds, run_id) as units_so_far,
        sum(pace.units) over same_choice as all_units
    from paces
    where pace.seconds is not null
    window same_choice as (
        partition by experiment, workload, pace.unit, instance_type,
            coalesce(instance_count, 1), coalesce(spot, false)
    )
),

choices as (
    select
        experiment,
        workload,
        pace.unit as unit,
        instance_type,
        coalesce(instance_count, 1) as instance_count,
        coalesce(spot, false) as spot,
        count(*) as runs,
        (
            min(pace.seconds) filter (2 * units_so_far >= all_units)
            + min(pace.seconds) filter (2 * units_so_far > all_units)
        ) / 2 as median_s,
        weighted_avg(usd_per_hour, pace.units) / 3600 as usd_per_s,
        sum(pace.units)::bigint as units,
        min(pace.seconds) as min_duration_s,
        max(pace.seconds) as max_duration_s,
        min(usd_per_hour / 3600 * pace.seconds) as min_cost_usd,
        max(usd_per_hour / 3600 * pace.seconds) as max_cost_usd
    from weighed
    group by all
)

select
    experiment, workload, unit, instance_type, instance_count, spot, runs, duration_s, cost_usd,
    -- The cheapest of all that are at least as fast, and the fastest of all that are as cheap.
    cost_usd = min(cost_usd) over (partition by experiment, workload, unit order by duration_s)
    and duration_s = min(duration_s) over (partition by experiment, workload, unit order by cost_usd)
        as on_frontier,
    units, min_duration_s, max_duration_s, min_cost_usd, max_cost_usd
from (select *, median_s as duration_s, median_s * usd_per_s as cost_usd from choices)
order by experiment, workload, unit, duration_s
