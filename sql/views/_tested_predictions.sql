-- Each simulated order of a spec, beside every measured run that tests it, or beside NULLs.
with layouts as (
    select run_id, max(stage) + 1 as stages, max(position) + 1 as replicas
    from store.placements
    group by run_id
),

predicted as (
    select
        r.run_id,
        r.experiment,
        r.instance_type,
        v.spec ->> 'calibrated_from' as source_id,
        l.stages,
        l.replicas,
        coalesce(
            s.chunks, if(s.strategy = 'interleaved', (v.spec ->> '$.pipeline.chunks')::bigint, 1)
        ) as rank_chunks,
        coalesce((v.spec ->> '$.pipeline.accumulation_steps')::bigint, 1) as accumulation_steps,
        (v.spec ->> '$.pipeline.microbatches')::bigint as microbatches,
        s.microbatch_samples,
        s.order_key,
        -- Runs stored without a key are paired by name. With one chunk or one microbatch,
        -- some orders are the same as 1F1B.
        case
            when s.strategy = 'interleaved' and rank_chunks = 1 then '1f1b'
            when s.strategy = 'gpipe' and s.microbatches = replicas * accumulation_steps then '1f1b'
            else s.strategy
        end as runs_like
    from store.schedules as s
    join store.runs as r using (run_id)
    join store.versions as v using (experiment, version)
    join layouts as l using (run_id)
    where r.made_by <> 'advise' and (
        s.order_key is not null or s.strategy in ('gpipe', '1f1b', 'interleaved', 'zero-bubble')
    )
),

measured as (
    select
        p.*,
        r.experiment,
        r.instance_type,
        json_array_length(p.placement) as stages,
        json_array_length(p.placement, '$[0]') as replicas,
        try_cast(r.params ->> 'micro_batch_size' as bigint) as microbatch_samples,
        -- The parameters that say what a microbatch's work is.
        json_extract_string(r.params, [
            'model', 'num_layers', 'hidden_size', 'embedding_dim', 'seq_length', 'fp16', 'offload',
            'tp_size', 'ep_size'
        ]) as work
    from store.pipelines as p
    join store.runs as r using (run_id)
),

pairs as (
    select
        p.run_id,
        m.run_id as measured_run_id,
        -- A searched order may give its first stage to any rank.
        if(
            p.order_key = m.order_key_by_rank,
            list_sort(m.placement::bigint[][]),
            m.placement::bigint[][]
        ) as measured_placement,
        list_transform(m.work, lambda value, place: value = source.work[place]) as agreements,
        case
            when m.run_id = p.source_id then 'source'
            when m.experiment in (p.experiment, source_run.experiment) then 'experiment'
            when list_contains(agreements, true) then 'parameters'
        end as matched_by
    from predicted as p
    left join measured as source on source.run_id = p.source_id
    left join store.runs as source_run on source_run.run_id = p.source_id
    join measured as m
        on m.stages = p.stages and m.replicas = p.replicas and m.chunks = p.rank_chunks
        and m.microbatches = p.microbatches and m.accumulation_steps = p.accumulation_steps
    where coalesce(p.order_key in (m.order_key, m.order_key_by_rank), m.strategy = p.runs_like)
        and coalesce(lower(m.instance_type) = lower(p.instance_type), true)
        and coalesce(m.microbatch_samples = p.microbatch_samples, true)
),

tests as (
    select * exclude (agreements)
    from pairs
    where matched_by is not null and not coalesce(list_contains(agreements, false), false)
)

select
    p.run_id,
    source_id,
    stages,
    replicas,
    rank_chunks as chunks,
    microbatches,
    tests.* exclude (run_id)
from predicted as p
left join tests using (run_id)
