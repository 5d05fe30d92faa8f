-- One row per measured run that has earlier runs of the same work on the same hardware. The same
-- work is the same experiment, with equal parameters of model, data, batch and sequence length.
-- started_at: when the run started.
-- step_s: its median step's length, in seconds.
-- baseline_step_s: the median of that over its baseline, in seconds.
-- baseline_runs: how many runs make up its baseline: the last 20, or those of them that have all
--   its parameters if three do.
-- slowdown: step_s over baseline_step_s; 1.2 is a fifth longer.
-- noise_fraction: the baseline's standard deviation over its median, from its median deviation.
--   NULL with fewer than three runs.
-- tolerance_fraction: how much longer a step may be by chance. It allows for the baseline's noise
--   and the run's own, and is at least 0.05, or 0.2 with fewer than three runs.
-- is_slower: whether its steps are longer than that allows.
-- previous_run_id: the latest run of its baseline.
-- previous_commit: that run's commit, if it differs from this run's.
-- git_commit: this run's commit.
-- changed_params: a JSON object of the parameters that differ from that run's, as [before, now].
with paces as (
    select
        run_id,
        median(duration_s) as step_s,
        -- The standard error of a median.
        1.86 * mad(duration_s) / sqrt(count(*)) as error_s,
        -- A profiler slows the steps that it records.
        bool_or(start_ns is not null) as is_traced
    from steps
    where duration_s > 0
    group by run_id
    having count(*) >= if(is_traced, 1, 3)
),

measured as (
    select
        r.run_id, r.experiment, r.version, r.run, r.started_at, r.added_at, r.git_commit,
        hash(r.instance_type, r.instance_count, r.ranks, r.cluster, g.gpus, g.gpu_name) as hardware,
        r.params::map(varchar, json) as given,
        list_sort(map_entries(given)) as settings,
        hash(settings::varchar) as settings_hash,
        p.* exclude (run_id)
    from runs as r
    join paces as p using (run_id)
    left join _run_gpus as g using (run_id)
    where r.origin = 'measured'
),

grouped as (
    select
        *,
        hash(experiment, hardware, is_traced,
            list_filter(settings, lambda s: regexp_matches(lower(s.key),
                '(^|[^a-z])(model|arch|architecture|dataset|task|width|depth|dim|layers|heads|bs|mbs'
                || '|gbs|gpus|nodes)$|model.(name|size|type)|batch.?size|microbatches|accum|seq.?len'
                || '|sequence.len|max.len|block.size|context.len|hidden.(size|dim)|d.model|n.embd'
                || '|n.layer|experts$|vocab.size|(image|img).?size|resolution|(^|[^a-z])batch$'
            ))::varchar) as work,
        row_number() over (partition by work order by started_at, added_at, run_id) as position
    from measured
),

pairs as (
    select
        me.run_id, back, earlier.run_id as earlier_id, earlier.step_s,
        me.settings_hash = earlier.settings_hash as is_alike
    from (select run_id, work, settings_hash, back, position - back as wanted
        from grouped, range(1, 21) as steps_back(back)) as me
    join grouped as earlier on earlier.work = me.work and earlier.position = me.wanted
    qualify is_alike or count_if(is_alike) over (partition by me.run_id) < 3
),

baselines as (
    select
        run_id,
        count(*) as baseline_runs,
        median(step_s) as baseline_step_s,
        if(count(*) >= 3, 1.4826 * mad(step_s) / median(step_s), null) as noise_fraction,
        arg_min(earlier_id, back) as previous_run_id
    from pairs
    group by run_id
)

select
    me.run_id, me.experiment, me.version, me.run, me.started_at, me.step_s,
    b.baseline_step_s,
    b.baseline_runs,
    me.step_s / b.baseline_step_s as slowdown,
    b.noise_fraction,
    greatest(
        if(b.baseline_runs >= 3, 0.05, 0.2),
        -- Few runs understate their noise.
        (3 + 12 / b.baseline_runs) * b.noise_fraction,
        3 * me.error_s / b.baseline_step_s
    ) as tolerance_fraction,
    slowdown > 1 + tolerance_fraction as is_slower,
    b.previous_run_id,
    nullif(previous.git_commit, me.git_commit) as previous_commit,
    me.git_commit,
    to_json(map_from_entries(list_transform(
        list_sort(list_distinct(list_transform(
            list_filter(me.settings, lambda s: not list_contains(previous.settings, s))
                || list_filter(previous.settings, lambda s: not list_contains(me.settings, s)),
            lambda s: s.key
        ))),
        lambda key: {'key': key, 'value': [previous.given[key], me.given[key]]}
    ))) as changed_params
from grouped as me
join baselines as b using (run_id)
join measured as previous on previous.run_id = b.previous_run_id
