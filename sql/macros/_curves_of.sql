-- The named metrics of some runs, thinned for drawing. Each of `slices` stretches of a curve keeps
-- its lowest and its highest point, so that a spike stays visible.
create macro _curves_of(ids, names, slices) as table
with logged as (
    select
        run_id, name, rank, value, step, epoch,
        epoch(logged_at - min(logged_at) over (partition by run_id)) as elapsed_s,
        row_number() over (partition by run_id, name, rank) as position
    from metrics
    where run_id in (select unnest(ids)) and name in (select unnest(names))
),

-- Runs that are drawn together need an axis that they all have.
axes as (
    select
        name,
        case
            when count(step) >= 0.9 * count(*) then 'step'
            when count(epoch) >= 0.9 * count(*) then 'epoch'
            when count(elapsed_s) >= 0.9 * count(*) then 'seconds'
            else 'entry'
        end as axis
    from logged
    group by name
),

placed as (
    select
        run_id, name, rank, axis, value,
        case axis
            when 'step' then step when 'epoch' then epoch when 'seconds' then elapsed_s else position
        end::double as x,
        ntile(slices) over (partition by run_id, name, rank order by x) as slice
    from logged
    join axes using (name)
    where isfinite(value) and x is not null
),

extremes as (
    select
        run_id, name, rank, axis,
        unnest([arg_min({x: x, y: value}, value), arg_max({x: x, y: value}, value)]) as point
    from placed
    group by run_id, name, rank, axis, slice
)

select
    run_id, name, rank, axis,
    list(point.x order by point) as x,
    list(point.y order by point) as y
from (select distinct * from extremes)
group by all
