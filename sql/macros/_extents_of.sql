-- One row per curve and attempt: how many points it has on each axis, and the least and greatest.
-- mean: of its values, or NULL if one is not finite.
create macro _extents_of(ids, source, names) as table
select
    run_id, attempt, name, rank,
    count(*) as points,
    if(isfinite(avg(value)), avg(value), null) as mean,
    [count(step), min(step), max(step)] as step,
    [count(epoch), min(epoch), max(epoch)] as epoch,
    [count(logged_at), epoch(min(logged_at)), epoch(max(logged_at))] as time,
    [count(*), 1, count(*)] as entry
from _points_of(ids, source, names)
group by run_id, attempt, name, rank
