"""What training logs record."""

from tracker.store.tables.base import Int, MaybeInt, MaybeMoment, MaybeReal, RunTable, SeriesTable


class Metric(SeriesTable, table=True):
    __tablename__ = "metrics"

    name: str
    step: MaybeInt
    epoch: MaybeReal
    rank: MaybeInt
    value: MaybeReal
    logged_at: MaybeMoment


class MetricSum(RunTable, table=True):
    """Worked out from `metrics` whenever a run is stored."""

    __tablename__ = "metric_sums"

    name: str
    points: Int
    first_value: MaybeReal
    last_value: MaybeReal
    min_value: MaybeReal
    max_value: MaybeReal
    diverged_step: MaybeInt


class StepSum(RunTable, table=True):
    """Worked out from `logged_steps` whenever a run is stored."""

    __tablename__ = "step_sums"

    steps: Int
    median_s: MaybeReal
    longest_step: MaybeInt
    longest_s: MaybeReal
    total_s: MaybeReal


class Epoch(RunTable, table=True):
    __tablename__ = "epochs"

    epoch: Int
    started_at: MaybeMoment
    duration_s: MaybeReal
    attempt: MaybeInt
    is_abandoned: bool | None


class Phase(RunTable, table=True):
    __tablename__ = "phases"

    kind: str
    epoch: MaybeInt
    started_at: MaybeMoment
    ended_at: MaybeMoment


class LoggedStep(SeriesTable, table=True):
    __tablename__ = "logged_steps"

    step: Int
    epoch: MaybeInt
    started_at: MaybeMoment
    duration_s: MaybeReal
