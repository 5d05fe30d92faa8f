"""The shape of each measured pipeline, and what holds it up."""

from tracker.store.tables.base import Int, Json, MaybeInt, Real, RunTable


class Pipeline(RunTable, table=True):
    __tablename__ = "pipelines"

    # The ranks of each stage.
    placement: Json
    # The name of its order, or custom.
    strategy: str
    chunks: Int
    # For each replica, each time that the pipeline fills.
    microbatches: Int
    accumulation_steps: Int
    # As in `schedules`, with the order's rows by first stage and by rank. NULL before schema 2.
    order_key: str | None
    order_key_by_rank: str | None


class Slowdown(RunTable, table=True):
    __tablename__ = "slowdowns"

    scope: str
    item: str | None
    stage: MaybeInt
    cause: str | None
    # The mean replayed step, with recorded times for the item alone, for all else, all and none.
    alone_s: Real
    without_s: Real
    recorded_s: Real
    ideal_s: Real
    # How many were replayed.
    steps: Int
