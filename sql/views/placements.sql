-- One row per schedule run and node.
-- node: its number, from 0, which is its rank in the run's spans.
-- stage: the stage that it holds, from 0.
-- position: its place within the stage, from 0. The baseline's pipelines join equal positions.
-- location: where it is.
-- instance_type: its machine type, as the spec gives it.
-- peak_microbatches: the most microbatches that it holds at once.
-- sync_s: the seconds that it takes to exchange gradients with the rest of its stage.
-- model_stages: a list of the model's chunks that it holds under a fixed order, as PyTorch numbers them.
-- balanced_share: the share of the model's layers that its stage should hold, 0 to 1. NULL unless this
--   is the best order, and moving layers would make it quicker.
-- balanced_layers: the same as a count. NULL unless the spec gives model.layers.
select
    r.run_id,
    r.experiment,
    r.version,
    r.run,
    p.node,
    p.stage,
    p.position,
    p.location,
    p.instance_type,
    p.peak_microbatches,
    p.sync_s,
    p.model_stages::integer[] as model_stages,
    p.balanced_share,
    p.balanced_layers
from store.placements as p
join _runs as r using (run_id)
