-- One row per rank and stretch of time that was recorded: a profiler's cycle, or an attempt.
-- Recordings that overlap are one period. Nothing is known of the time between two periods.
with recordings as (
    select
        rank,
        min(first_ns) as first_ns,
        max(last_ns) as last_ns,
        min(first_ns) filter (is_counted) as work_from_ns,
        max(last_ns) filter (is_counted) as work_to_ns,
        min(first_step) as first_step,
        max(last_step) as last_step,
        list(distinct file) as files
    from (
        select *, kind <> 'wait' and counts_as_work(is_work) and phase is distinct from 'step' as is_counted
        from span_counts
        where kind is not null or phase = 'step'
    )
    group by rank, getvariable('file_recordings')[file::bigint + 1]
),

openings as (
    select *, coalesce(first_ns >= max(last_ns) over earlier, true) as opens
    from recordings
    window earlier as (
        partition by rank order by first_ns, last_ns rows between unbounded preceding and 1 preceding
    )
),

numbered as (
    select *, count_if(opens) over (partition by rank order by first_ns, last_ns) as period
    from openings
)

select
    rank,
    period::integer as period,
    min(first_ns) as first_ns,
    max(last_ns) as last_ns,
    min(work_from_ns) as work_from_ns,
    max(work_to_ns) as work_to_ns,
    min(first_step) as first_step,
    max(last_step) as last_step,
    flatten(list(files)) as files
from numbered
group by rank, period
