-- The stored rows of the named relation as spans: on the run's clock, in a named lane and in a step.
-- Each lookup is a left join to grouped rows, which DuckDB skips when a query does not use it.
-- That is why steps are found through equal buckets of time and not with an ASOF join.
create macro _placed_spans(stored_rows) as table
with lane_labels as (
    select run_id, rank, process, lane, any_value(label) as label
    from store.lanes
    group by all
),

step_buckets as (
    select run_id, rank, bucket, list({'step': step, 'from_ns': start_ns, 'to_ns': end_ns}) as steps
    from (
        select
            *, unnest(range(start_ns // step_pace_ns, end_ns // step_pace_ns + 1)) as bucket
        from store.rank_steps
        join store.ranks using (run_id, rank)
    )
    group by all
),

aligned as (
    select
        s.* replace (k.rank as rank, s.start_ns + s.offset_ns - k.zero_ns as start_ns),
        k.step_pace_ns
    from query_table(stored_rows) as s
    join store.ranks as k on k.run_id = s.run_id and k.rank = coalesce(s.rank, 0)
    where s.kind is not null
)

select
    s.run_id,
    s.experiment,
    s.version,
    s.run,
    s.rank,
    nullif(l.label, '') as lane,
    s.name,
    s.kind,
    s.start_ns,
    s.duration_ns,
    s.args::json as args,
    coalesce(s.is_work, false) as is_work,
    s.phase,
    s.microbatch,
    coalesce(
        s.step,
        list_filter(b.steps, lambda w: w.from_ns <= s.start_ns and s.start_ns < w.to_ns)[1].step
    ) as step,
    s.category,
    case when s.phase is not null then try_cast(s.args::json ->> 'stage' as integer) end
        as virtual_stage
from aligned as s
left join lane_labels as l
    on l.run_id = s.run_id and l.rank = s.rank
    and l.process = coalesce(s.process, '') and l.lane = coalesce(s.lane, '')
left join step_buckets as b
    on b.run_id = s.run_id and b.rank = s.rank and b.bucket = s.start_ns // s.step_pace_ns
