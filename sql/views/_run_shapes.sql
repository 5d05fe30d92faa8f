-- The shape of each run's transformer, as far as its parameters give it.
with flavors(model_name, flavor, layers, hidden, ffn_hidden, heads) as (
    -- torchtitan's configuration names a model without giving its shape.
    values
        ('llama3', '8b', 32, 4096, 14336, 32),
        ('llama3', '70b', 80, 8192, 28672, 64),
        ('llama3', '405b', 126, 16384, 53248, 128)
),

stated as (
    select
        run_id,
        given,
        coalesce(_size(given['layers']), f.layers) as layers,
        coalesce(_size(given['hidden']), f.hidden) as hidden,
        coalesce(_size(given['ffn_hidden']), f.ffn_hidden) as ffn_hidden,
        coalesce(_size(given['heads']), f.heads) as heads,
        coalesce(
            _size(given['kv_heads']),
            -- Megatron prints one query group when it does not group them.
            if(not _switch(given['grouped_query']), null, _size(given['query_groups'])),
            if(f.layers is null, null, 8)
        ) as kv_heads,
        coalesce(
            _size(given['vocab']),
            if(f.layers is null, null, 128256),
            -- GPT-2's, as Megatron pads it.
            if(given['tokenizer'] = 'GPT2BPETokenizer', 50304, null)
        ) as vocab,
        f.layers is not null or given['ffn_multiple'] is not null as is_llama
    from _run_settings
    left join flavors as f
        on f.model_name = lower(given['model_name']) and f.flavor = lower(given['flavor'])
),

gated as (
    select
        *,
        coalesce(
            _switch(given['gated_mlp']),
            is_llama or regexp_matches(lower(given['activation']), 'glu|silu|swish')
                or given['model_name'] ilike 'gemma%',
            false
        ) as gated_mlp
    from stated
)

select
    run_id,
    layers,
    hidden,
    coalesce(
        ffn_hidden,
        (_size(given['ffn_multiple']) * ceil(
            floor(8 * hidden // 3 * coalesce(try_cast(given['ffn_multiplier'] as double), 1))
            / _size(given['ffn_multiple'])
        ))::bigint,
        if(gated_mlp, null, 4 * hidden)
    ) as ffn_hidden,
    heads,
    coalesce(kv_heads, heads) as kv_heads,
    coalesce(_size(given['head_dim']), nullif(hidden // heads, 0)) as head_dim,
    vocab,
    _size(given['seq_len']) as seq_len,
    gated_mlp,
    coalesce(
        _switch(given['tied_embeddings']),
        not _switch(given['untied_embeddings']),
        -- A Hugging Face config leaves it out if it is true.
        given['activation'] is not null or not gated_mlp
    ) as tied_embeddings,
    case
        when _size(given['experts']) > 1 then 'a mixture of experts'
        when _switch(given['encoder_decoder']) then 'an encoder with a decoder'
        when _size(given['adapter']) > 0 then 'a frozen model with adapters'
    end as not_modelled,
    given
from gated
