"""Rewrites every time that a reading holds, in place."""

from collections.abc import Callable
from datetime import tzinfo

from tracker.ingest.zones import DAY_NS, HOUR_NS, Stretch, offset_at, series_to_utc
from tracker.readers import Reading
from tracker.records import NS_PER_S, Rows

Times = list[int | None]


def convert_to_utc(reading: Reading, zone: tzinfo, local: Stretch) -> None:
    start, end = local.first_ns - 2 * HOUR_NS, local.last_ns + 2 * HOUR_NS
    offsets = {offset_at(moment, zone) for moment in (*range(start, end, 7 * DAY_NS), end)}
    if len(offsets) == 1:
        shift(reading, -offsets.pop())
    else:
        _convert_across_a_change(reading, zone, local)


def shift(reading: Reading, ns: int) -> None:
    if ns:
        _rewrite(reading, lambda times: [None if at is None else at + ns for at in times], ns)


def _convert_across_a_change(reading: Reading, zone: tzinfo, local: Stretch) -> None:
    """For a file that was written while the clocks went forward or back."""
    moments: list[int] = []

    def convert(times: Times) -> Times:
        converted = series_to_utc(times, zone)
        moments.extend(moment for moment in converted if moment is not None)
        return converted

    if reading.role == "monitor" and reading.tables:
        # Its ends come from its rows: only their order tells a repeated hour's passes apart.
        reading.first_ns = reading.last_ns = None
    _rewrite(reading, convert, -offset_at(local.first_ns, zone))
    reading.first_ns, reading.last_ns = min(moments), max(moments)
    wall_s = (local.last_ns - local.first_ns) / NS_PER_S
    if abs((reading.facts.duration_s or -1) - wall_s) < 1:
        reading.facts.duration_s = (reading.last_ns - reading.first_ns) / NS_PER_S


def _rewrite(reading: Reading, convert: Callable[[Times], Times], bulk_shift_ns: int) -> None:
    reading.tables = {name: _rewritten(rows, convert) for name, rows in reading.tables.items()}
    (reading.first_ns,) = convert([reading.first_ns])
    (reading.last_ns,) = convert([reading.last_ns])
    (reading.facts.started_at,) = convert([reading.facts.started_at])
    for bulk in reading.bulk:
        bulk.offset_ns += bulk_shift_ns


def _rewritten(rows: Rows, convert: Callable[[Times], Times]) -> Rows:
    if isinstance(rows, list):
        for name in {name for row in rows for name in row if name.endswith("_at")}:
            for row, moment in zip(rows, convert([row.get(name) for row in rows]), strict=True):
                row[name] = moment
        return rows
    import pyarrow as pa

    for position, name in enumerate(rows.column_names):
        if name.endswith("_at"):
            moments = pa.array(convert(rows[name].to_pylist()), pa.int64())
            rows = rows.set_column(position, name, moments)
    return rows
