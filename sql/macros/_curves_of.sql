-- One chart's lines, thinned for drawing. Each of `slices` equal stretches from from_x to to_x keeps
-- its mean, and its lowest and highest point, so that a spike stays visible. A point's stretch is
-- found by arithmetic, with no sort.
-- A time counts from zeros[run][attempt]. Given `factors`, a place is multiplied by factors[run].
-- Given `shown_ranks`, in which -1 is the whole run, other ranks are left out.
create macro _curves_of(
    ids, source, metric, axis, zeros, factors, shown_ranks, from_x, to_x, slices
) as table
with points as (
    select * from _points_of(ids, source, metric, axis) where axis != 'entry'

    -- Only values with no step, epoch or time have to be numbered.
    union all
    select * replace (row_number() over (partition by run, rank) as logged)
    from _points_of(ids, source, metric, axis)
    where axis = 'entry'
),

placed as (
    select
        run,
        rank,
        (logged - if(axis = 'time', zeros[run][attempt], 0))
            * if(factors is null, 1, factors[run]) as x,
        if(isfinite(value), value, null) as y
    from points
    where value is not null
        and (shown_ranks is null or list_contains(shown_ranks, coalesce(rank, -1)))
),

stretches as (
    select
        run,
        rank,
        -- The last point has a stretch of its own, so a curve ends on its latest value.
        floor((x - from_x) * ((slices - 1) / greatest(to_x - from_x, 1e-12)) + 1e-6)::smallint
            as slice,
        {
            low_x: arg_min(x, y), low: min(y), high_x: arg_max(x, y), high: max(y), mean: avg(y),
            not_finite_x: min(if(y is null, x, null))
        } as stretch
    from placed
    where x between from_x and to_x
    group by run, rank, slice
)

select run, rank, list(stretch order by slice) as stretches
from stretches
group by run, rank
