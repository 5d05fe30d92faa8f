-- One row per schedule run and slot: a first-stage node's place for a microbatch. An order has none.
-- lane: the slot's number, from 0. A first-stage node's slots are next to each other.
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
