"""The shape of each measured pipeline, which tells the predictions that it tests."""

from tracker.store.tables.base import Int, Json, RunTable


class Pipeline(RunTable, table=True):
    __tablename__ = "pipelines"

    # The ranks of each stage.
    placement: Json
    # The name of its order.
    strategy: str
    chunks: Int
    # For each replica, each time that the pipeline fills.
    microbatches: Int
    accumulation_steps: Int
