-- One row per measured run: how fast it trained. Rates are over productive time, as in `goodput`.
-- tokens: the tokens of its surviving steps: as logged, else samples × sequence length.
-- tokens_per_s: tokens per productive second.
-- tokens_per_gpu_s: the same for each GPU.
-- mfu: model FLOPs utilisation, 0 to 1: as logged, else the model's FLOPs without recomputation
--   over the GPUs' dense peak, as in `gpu_types`.
-- usd_per_million_tokens: the whole run's cost, restarts included, per million tokens.
-- gpus: the number of GPUs that the rates are divided by.
with logged as (
    select run_id, count(*) as steps from _logged_steps where not is_abandoned group by run_id
),

counted as (
    select
        r.run_id, r.experiment, r.version, r.run, r.cost_usd, r.mfu, r.tokens_per_gpu_s,
        h.gpus, h.peak_flops, m.flops_per_token,
        nullif(g.productive_s, 0) as productive_s,
        coalesce(
            r.tokens,
            r.samples::double * m.sequence_length,
            l.steps::double * m.global_batch * m.sequence_length,
            r.tokens_per_gpu_s * h.gpus * g.productive_s
        ) as total
    from _runs as r
    join goodput as g using (run_id)
    left join logged as l using (run_id)
    left join _run_gpus as h using (run_id)
    left join _run_models as m using (run_id)
),

rates as (
    select
        *,
        coalesce(total / productive_s, tokens_per_gpu_s * gpus) as rate,
        coalesce(tokens_per_gpu_s, rate / nullif(gpus, 0)) as gpu_rate
    from counted
)

select
    run_id, experiment, version, run,
    try_cast(total as bigint) as tokens,
    rate as tokens_per_s,
    gpu_rate as tokens_per_gpu_s,
    coalesce(mfu, gpu_rate * flops_per_token / peak_flops) as mfu,
    cost_usd / nullif(total, 0) * 1e6 as usd_per_million_tokens,
    gpus
from rates
