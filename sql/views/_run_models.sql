-- What each run's parameters say of its model and batch. FLOPs leave recomputation out.
select
    run_id,
    try_cast(params ->> 'seq_length' as bigint) as sequence_length,
    try_cast(params ->> 'global_batch_size' as bigint) as global_batch,
    null::double as flops_per_token
from store.runs
