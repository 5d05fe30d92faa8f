-- One row per schedule run and lane. A fixed order has no lanes.
-- lane: its number, from 0. A first-stage node's lanes are next to each other.
-- nodes: a list of the nodes that its microbatches visit, in order.
-- stages: a list of those nodes' stages.
select
    r.run_id,
    r.experiment,
    r.version,
    r.run,
    l.lane,
    l.nodes::integer[] as nodes,
    l.stages::integer[] as stages
from store.routes as l
join _runs as r using (run_id)
