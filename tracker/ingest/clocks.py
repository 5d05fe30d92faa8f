"""Puts the files of one run on one clock, UTC.

Files that are in UTC already are the anchor. Local times follow, logs before monitors, each lined
up with what was placed before it. Times with no date come last, and take the day of the others.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from itertools import pairwise

from tracker.ingest.zones import (
    DAY_NS,
    HOUR_NS,
    Stretch,
    fixed_zone,
    infer_offset,
    offset_at,
    parse_timezone,
    series_to_utc,
)
from tracker.readers import Reading
from tracker.records import NS_PER_S, Rows, as_dicts

# One row: a boot time, and how long after the last local midnight the host had booted.
ALIGNMENT_TABLE = "_alignment"
# A local time below this has no date: it counts from the midnight before the file's first row.
_UNDATED_NS = 365 * DAY_NS
_ADVICE = "Give --timezone to set it."

Times = list[int | None]


def put_on_one_clock(readings: list[Reading], timezone: str | None, file_time_ns: int) -> list[str]:
    """Shift a run's readings to UTC in place. Returns notes on whatever had to be worked out."""
    if not any(reading.clock in ("local", "boot") for reading in readings):
        return []
    clock = _RunClock(parse_timezone(timezone) if timezone else None, file_time_ns)
    alignments = [
        (row["boot_ns"], row["to_wall_ns"])
        for reading in readings
        for row in as_dicts(reading.tables.pop(ALIGNMENT_TABLE, []))
    ]
    timed = [(reading, stretch) for reading in readings if (stretch := _stretch(reading))]
    for reading, stretch in sorted(timed, key=lambda pair: _turn(*pair)):
        if reading.clock == "utc":
            clock.anchor_on(reading)
        elif reading.clock == "local" and stretch.first_ns >= _UNDATED_NS:
            clock.place_local(reading, stretch)
        elif reading.clock == "local":
            clock.place_undated(reading, stretch, to_wall_ns=0)
        elif reading.clock == "boot" and alignments:
            # Hosts differ in uptime, so the nearest alignment is this host's.
            _, to_wall_ns = min(alignments, key=lambda pair: abs(pair[0] - stretch.first_ns))
            clock.place_undated(reading, stretch, to_wall_ns)
        elif reading.clock == "boot":
            clock.notes.append(
                "The I/O traces count from the host's boot, so their calls have no time of day. "
                "Ingest the time alignment trace with them."
            )
    return list(dict.fromkeys(clock.notes))


def _turn(reading: Reading, stretch: Stretch) -> tuple[bool, bool, bool, int]:
    """The files that say most about the clock go first."""
    undated = stretch.first_ns < _UNDATED_NS or reading.clock == "boot"
    length = stretch.last_ns - stretch.first_ns
    return undated, reading.clock != "utc", reading.role == "monitor", -length


@dataclass
class _RunClock:
    given: tzinfo | None
    file_time_ns: int
    # In UTC: what the run's logs cover or, without logs, its first monitor.
    anchor: Stretch | None = None
    # The zones of the files placed so far, latest first.
    zones: list[tzinfo] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def anchor_on(self, reading: Reading) -> None:
        stretch = _stretch(reading)
        if self.anchor is None:
            self.anchor = stretch
        elif stretch and reading.role != "monitor":
            moments = (*self.anchor, *stretch)
            self.anchor = Stretch(min(moments), max(moments))

    def place_local(self, reading: Reading, local: Stretch) -> None:
        zone = self._zone_of(reading, local)
        offsets = {offset_at(ns, zone) for ns in _days_around(local)}
        if len(offsets) == 1:
            _shift(reading, -offsets.pop())
        else:
            _convert_across_a_change(reading, zone, local)
        self.anchor_on(reading)

    def place_undated(self, reading: Reading, stretch: Stretch, to_wall_ns: int) -> None:
        wall = stretch.shifted(to_wall_ns)
        zone = self.given or next(iter(self.zones), UTC)
        if self.anchor is None:
            # The file was last written just after its last row.
            written = self.file_time_ns + offset_at(self.file_time_ns, zone)
            days = round((written - wall.last_ns) / DAY_NS - (0.45 if self.given else 0))
            reading.facts.started_at_source = "file time"
            self.notes.append("The monitors give no date, so it was taken from the files' time.")
        else:
            started = self.anchor.first_ns + offset_at(self.anchor.first_ns, zone)
            days = round((started - wall.first_ns) / DAY_NS)
            if not wall.shifted(days * DAY_NS - started + self.anchor.first_ns).meets(self.anchor):
                days += self._later_day(wall.shifted(days * DAY_NS), started)
        local = wall.shifted(days * DAY_NS)
        offset = offset_at(local.first_ns, self._zone_of(reading, local))
        _shift(reading, to_wall_ns + days * DAY_NS - offset)
        self.anchor_on(reading)

    def _later_day(self, local: Stretch, started_ns: int) -> int:
        """1 for a monitor that was started more than half a day into the run, else 0."""
        assert self.anchor is not None
        run = self.anchor.shifted(started_ns - self.anchor.first_ns)
        return int(bool(self.given or self.zones) and local.shifted(DAY_NS).meets(run))

    def _zone_of(self, reading: Reading, local: Stretch) -> tzinfo:
        zone = self._choose_zone(reading, local)
        self.zones.insert(0, zone)
        return zone

    def _choose_zone(self, reading: Reading, local: Stretch) -> tzinfo:
        expected = [self.given, *self.zones] if self.given else self.zones
        if self.anchor is None:
            if not self.given:
                self.notes.append(f"Times have no zone, and were taken as UTC. {_ADVICE}")
            return self.given or UTC
        for zone in expected:
            if _in_utc(local, zone).meets(self.anchor):
                return zone
        fallback = next(iter(expected), UTC)
        if reading.role != "monitor" and expected:
            return fallback
        inferred = infer_offset(local, self.anchor)
        if inferred is None:
            self.notes.append(
                "Some files do not overlap the rest of the run in any time zone; their times "
                f"were taken as {fallback}. Check that they belong to this run."
            )
            return fallback
        zone = fixed_zone(inferred.offset_ns)
        if self.given:
            self.notes.append(
                f"In {self.given} some files miss the rest of the run. They line up with it as "
                f"{zone}, which was used for them."
            )
        else:
            doubt = "" if inferred.certain else f" Other zones fit as well. {_ADVICE}"
            self.notes.append(f"Inferred the time zone {zone} from a neighbouring log.{doubt}")
        return zone


def _stretch(reading: Reading) -> Stretch | None:
    first = reading.facts.started_at if reading.first_ns is None else reading.first_ns
    if first is None:
        return None
    return Stretch(first, first if reading.last_ns is None else reading.last_ns)


def _in_utc(local: Stretch, zone: tzinfo) -> Stretch:
    return local.shifted(-offset_at(local.first_ns, zone))


def _days_around(local: Stretch) -> list[int]:
    return [
        *range(local.first_ns - 2 * HOUR_NS, local.last_ns, DAY_NS),
        local.last_ns + 2 * HOUR_NS,
    ]


def _shift(reading: Reading, ns: int) -> None:
    if ns:
        _rewrite(reading, lambda times: [None if at is None else at + ns for at in times], ns)
    reading.clock = "utc"


def _convert_across_a_change(reading: Reading, zone: tzinfo, local: Stretch) -> None:
    """For a file that was written while the clocks went forward or back."""
    went_back = False

    def convert(times: Times) -> Times:
        nonlocal went_back
        converted = series_to_utc(times, zone)
        offsets = [wall - utc for wall, utc in zip(times, converted, strict=True) if wall and utc]
        went_back |= any(later < earlier for earlier, later in pairwise(offsets))
        return converted

    _rewrite(reading, convert, -offset_at(local.first_ns, zone))
    reading.last_ns = local.last_ns - offset_at(local.last_ns, zone, fold=int(went_back))
    wall_s = (local.last_ns - local.first_ns) / NS_PER_S
    if reading.first_ns and abs((reading.facts.duration_s or 0) - wall_s) < 1:
        reading.facts.duration_s = (reading.last_ns - reading.first_ns) / NS_PER_S
    reading.clock = "utc"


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
