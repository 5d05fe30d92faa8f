"""Sums over a run's spans, worked out once by `sql/summaries` so that questions skip the spans.

Every `start_ns` and `end_ns` here is aligned across ranks and counts from the run's start.
"""

from tracker.store.tables.base import Int, Json, MaybeInt, MaybeReal, RunTable


class Rank(RunTable, table=True):
    __tablename__ = "ranks"

    rank: Int
    host: str | None
    device: str | None
    stage: MaybeInt
    clock_offset_ns: MaybeInt
    aligned_on: str | None
    # What the rank's own clock read when the run started.
    zero_ns: MaybeInt
    spans: MaybeInt
    # The mean length of its steps.
    step_pace_ns: MaybeInt


class RankSum(RunTable, table=True):
    __tablename__ = "rank_sums"

    rank: Int
    basis: str
    window_ns: MaybeInt
    work_ns: MaybeInt
    compute_ns: MaybeInt
    communication_ns: MaybeInt
    overlap_ns: MaybeInt
    copy_ns: MaybeInt
    io_ns: MaybeInt
    data_wait_fraction: MaybeReal
    compute_spans: MaybeInt
    median_forward_ns: MaybeReal
    median_backward_ns: MaybeReal


class SpanSum(RunTable, table=True):
    """As `records.SpanSums`. While the key holds, the run's traces are not read again."""

    __tablename__ = "span_sums"

    key: str
    ranks: MaybeInt
    duration_s: MaybeReal
    warnings: Json


class Lane(RunTable, table=True):
    __tablename__ = "lanes"

    rank: Int
    process: str
    lane: str
    label: str
    position: Int


class Step(RunTable, table=True):
    __tablename__ = "steps"

    step: Int
    start_ns: Int
    duration_ns: Int
    ranks: Int
    compute_ns: MaybeInt


class RankStep(RunTable, table=True):
    __tablename__ = "rank_steps"

    rank: Int
    step: Int
    start_ns: Int
    end_ns: Int
    work_ns: MaybeInt
    compute_ns: MaybeInt
    communication_ns: MaybeInt
    overlap_ns: MaybeInt


class Operation(RunTable, table=True):
    __tablename__ = "operations"

    name: str | None
    kind: str
    phase: str | None
    is_work: bool
    ranks: Int
    calls: Int
    total_ns: Int
    self_ns: MaybeInt
    longest_ns: Int
    work_fraction: MaybeReal


class Collective(RunTable, table=True):
    __tablename__ = "collectives"

    operation: str
    bytes: MaybeInt
    group_size: MaybeInt
    calls: Int
    total_ns: Int
    median_ns: MaybeReal
