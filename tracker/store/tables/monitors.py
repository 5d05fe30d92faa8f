"""What hardware monitors and I/O tracers record."""

from tracker.store.tables.base import (
    Int,
    MaybeInt,
    MaybeMoment,
    MaybeReal,
    Moment,
    Real,
    RunTable,
    SeriesTable,
)


class DeviceSample(SeriesTable, table=True):
    __tablename__ = "device_samples"

    # The file that it came from. It tells apart the gpu0 of two hosts that are not named.
    source: str | None
    # Counts the monitor's rounds, which orders samples that have no time.
    sample: MaybeInt
    host: str | None
    device: str
    name: str
    value: Real
    sampled_at: MaybeMoment


class GpuSum(RunTable, table=True):
    """Worked out from `device_samples` whenever a run is stored."""

    __tablename__ = "gpu_sums"

    host: str | None
    device: str
    used: bool
    busy_fraction: Real


class IoSum(RunTable, table=True):
    """Traced calls, summed over slices of time, so that views need not open Parquet files."""

    __tablename__ = "io_sums"

    operation: str
    started_at: Moment
    calls: Int
    bytes: MaybeInt
    mean_latency_ns: MaybeReal
    max_latency_ns: MaybeInt
