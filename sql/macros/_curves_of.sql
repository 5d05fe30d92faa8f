-- Curves, thinned for drawing. Each of `slices` equal stretches keeps its mean, and its lowest and
-- highest point, so that a spike stays visible. Stretches are found by arithmetic, with no sort.
-- `pieces` is a JSON list with an item for each attempt of each line. Its points lie at
-- (`axis` − zero) × factor, and those from from_x to to_x are drawn.
create macro _curves_of(ids, source, names, axis, pieces, slices) as table
with wanted as (
    select unnest(from_json(pieces, '[{
        "line": "integer", "run_id": "varchar", "attempt": "bigint", "name": "varchar",
        "rank": "bigint", "zero": "double", "factor": "double", "from_x": "double", "to_x": "double"
    }]'), recursive := true)
),

points as (
    select
        run_id, attempt, name, rank, value,
        case axis when 'step' then step when 'epoch' then epoch else epoch(logged_at) end as raw
    from _points_of(ids, source, names)
    where axis != 'entry'

    -- Only values with no step, epoch or time have to be numbered.
    union all
    select
        run_id, attempt, name, rank, value,
        row_number() over (partition by run_id, attempt, name, rank)
    from _points_of(ids, source, names)
    where axis = 'entry'
),

placed as (
    select
        w.line, w.from_x, w.to_x, p.value,
        (p.raw - w.zero) * w.factor as x,
        if(isfinite(p.value), p.value, null) as y
    from points as p
    join wanted as w
        on p.run_id = w.run_id and p.attempt = w.attempt and p.name = w.name
        and coalesce(p.rank, -1) = coalesce(w.rank, -1)
),

stretches as (
    select
        line,
        least(floor((x - from_x) * slices / greatest(to_x - from_x, 1e-12)), slices - 1) as slice,
        {
            low_x: arg_min(x, y), low: min(y), high_x: arg_max(x, y), high: max(y),
            last_x: max(x), last: arg_max_null(y, x), mean_x: avg(x), mean: avg(y),
            not_finite_x: min(if(y is null, x, null))
        } as stretch
    from placed
    where x between from_x and to_x and value is not null
    group by line, slice
)

select line, list(stretch order by slice) as stretches
from stretches
group by line
