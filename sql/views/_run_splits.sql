-- Each run's model, and how it and the batch were split over the GPUs.
with degrees as (
    select
        s.*,
        coalesce(_size(given['tp']), 1) as tp,
        coalesce(_size(given['pp']), 1) as pp,
        coalesce(_size(given['cp']), 1) as cp,
        coalesce(
            _size(given['dp']),
            _size(given['dp_shards']) * coalesce(_size(given['dp_replicas']), 1),
            -- The GPUs that a job used may be fewer than its machines have.
            nullif(coalesce(
                r.gpus, _size(given['gpus']), r.ranks, (i.gpus * coalesce(r.instance_count, 1))::bigint
            ) // (tp::hugeint * pp * cp), 0)::bigint
        ) as dp,
        coalesce(given['dp_shards'], given['local_batch_size'], given['flavor']) is not null
            as is_torchtitan,
        coalesce(
            _size(given['microbatch_size']),
            if(pp > 1 and is_torchtitan, coalesce(
                _size(given['pipeline_microbatch_size']),
                _size(_size(given['local_batch_size']) / _size(given['pipeline_microbatches'])),
                1
            ), null),
            _size(given['local_batch_size']),
            if(given['early_megatron'] is null, null, _size(given['batch_size']))
        ) as microbatch_size
    from _run_shapes as s
    join store.runs as r using (run_id)
    left join instances as i on lower(i.instance_type) = lower(r.instance_type)
)

select
    *,
    coalesce(
        _size(given['global_batch_size']),
        -- Hugging Face has a `train_batch_size` too, which is one device's.
        if(
            given['deepspeed_settings'] is null or given['deepspeed_batch_size'] = given['device_batch_size'],
            null,
            _size(given['deepspeed_batch_size'])
        ),
        _size(given['local_batch_size']) * dp,
        _size(microbatch_size::double * _size(given['accumulation']) * dp)
    ) as global_batch_size,
    if(pp = 1, 1, coalesce(
        _size(given['virtual_stages']),
        _size(_size(given['stages']) / pp),
        _size(ceil(layers / (pp * _size(given['layers_per_stage'])))),
        if(given['pipeline_schedule'] ilike '%interleaved%', 2, 1)
    )) as virtual_stages,
    case
        -- Megatron-DeepSpeed states a stage even when DeepSpeed is off.
        when try_cast(given['zero_stage'] as double) in (0, 1, 2, 3)
            and _switch(given['deepspeed']) is not false
            then try_cast(given['zero_stage'] as double)::bigint
        when given['fsdp'] ilike '%grad_op%' then 2
        when is_torchtitan and (given['dp_shards'] = '1' or dp = _size(given['dp_replicas'])) and cp = 1 then 0
        when is_torchtitan or given['fsdp'] ilike '%_shard%' and given['fsdp'] not ilike '%no_shard%'
            or _switch(given['fsdp'])
            then case
                when lower(given['reshard']) in ('never', 'false', 'optim_grads') then 2
                -- In a pipeline, torchtitan keeps its weights gathered unless told otherwise.
                when is_torchtitan and pp > 1 and given['reshard'] is distinct from 'always' then 2
                else 3
            end
        when _switch(given['distributed_optimizer']) then 1
        else 0
    end as zero_stage,
    coalesce(_switch(given['sequence_parallel']), is_torchtitan and tp > 1) as sequence_parallel,
    case
        when given['recompute'] ilike 'none' then 'none'
        when given['recompute'] ilike 'selective%' then 'selective'
        when given['recompute'] ilike 'full%' then 'full'
        when coalesce(_switch(given['recompute']), _switch(given['checkpointing'])) then 'full'
        else 'none'
    end as recompute,
    coalesce(
        _switch(given['flash_attention']),
        not regexp_matches(lower(given['attention']), 'eager|unfused|local'),
        nullif(given['transformer_impl'] = 'transformer_engine', false),
        _switch(given['uses_flash']),
        given['early_megatron'] is null
    ) as flash_attention
from degrees
