-- What each run's parameters say of its model and batch. FLOPs leave recomputation out, and count
-- attention in full, as in PaLM's definition of MFU.
select
    run_id,
    seq_len as sequence_length,
    global_batch_size as global_batch,
    if(not_modelled is null, 6 * (
        layers::double * hidden * (
            2.0 * (heads + kv_heads) * head_dim::double + if(gated_mlp, 3, 2) * ffn_hidden
        )
        + hidden::double * vocab
        + 2 * layers::double * heads * head_dim * seq_len
    ), null) as flops_per_token
from store.runs
left join _run_splits using (run_id)
