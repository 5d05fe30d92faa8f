-- Runs that have not ended, and had logged nothing for a while when their files were last read.
-- Only logs count: a scheduler's record and a monitor go on while a job hangs.
with unended as (
    from runs
    where status in ('running', 'incomplete')
        and experiment glob $experiment
        and not list_contains($not_looked_at::varchar[], experiment)
),

logs as (
    select
        run_id,
        modified_ns,
        outline ->> 'clock' as clock,
        (outline ->> 'last_ns')::bigint as last_ns
    from store.sources
    semi join unended using (run_id)
    where (outline ->> 'role') = 'log'
),

-- A time without a zone may be up to 14 hours out, so there the file's own time is surer.
heard as (
    select
        run_id,
        max(case
            when clock = 'utc' then last_ns
            when clock = 'local' and last_ns < modified_ns - 15 * 3600e9 then last_ns
            else modified_ns
        end) as heard_ns
    from logs
    group by run_id
)

select run_id, experiment, run, status,
    make_timestamptz(heard_ns // 1000) as quiet_since,
    round($looked_at - heard_ns / 1e9) as quiet_s
from unended
join heard using (run_id)
where heard_ns / 1e9 < $looked_at - $quiet_s
order by heard_ns
