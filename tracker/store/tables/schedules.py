"""Pipeline schedules, whether planned, simulated or read from a file."""

from tracker.store.tables.base import Int, Json, MaybeInt, MaybeJson, MaybeReal, RunTable


class Schedule(RunTable, table=True):
    __tablename__ = "schedules"

    # Shared by the runs that one plan, simulation or file gave.
    plan_id: str
    # Equal for schedules that solve the same problem.
    problem: str | None
    # A routing strategy, or the name of a fixed order.
    strategy: str
    method: str | None
    objective: str | None
    microbatches: MaybeInt
    microbatch_samples: MaybeInt
    peak_microbatches: MaybeReal
    pipeline_s: MaybeReal
    sync_s: MaybeReal
    iteration_s: MaybeReal
    reported_pipeline_s: MaybeReal
    lower_bound_s: MaybeReal
    lower_bound_scope: str | None
    evaluations: MaybeInt
    broken_rules: Json
    # A schedule file's problem, which has no version to hold it.
    file_spec: MaybeJson
    # Of a fixed order: the most stages that a rank holds, and a digest of its passes.
    chunks: MaybeInt
    order_key: str | None
    # Each rank's passes, where they were searched for and so are not in the spec.
    passes: MaybeJson
    # An iteration's seconds if each stage held its `balanced_share` of the layers.
    balanced_s: MaybeReal


class PlacedNode(RunTable, table=True):
    __tablename__ = "placements"

    node: Int
    stage: Int
    position: Int
    location: str | None
    instance_type: str | None
    peak_microbatches: MaybeReal
    sync_s: MaybeReal
    model_stages: MaybeJson
    balanced_share: MaybeReal
    balanced_layers: MaybeInt


class Route(RunTable, table=True):
    __tablename__ = "routes"

    lane: Int
    nodes: Json
    stages: Json
