"""Puts the files of one run on one clock, UTC.

Files that are in UTC already are the anchor. Local times follow, logs before monitors, each lined
up with what was placed before it. Times with no date come last, and take the day of the others.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, date, timedelta, tzinfo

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
from tracker.readers.monitors.bpftrace import ALIGNMENT_TABLE
from tracker.records import NS_PER_S, Rows, as_dicts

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
        row for reading in readings for row in as_dicts(reading.tables.pop(ALIGNMENT_TABLE, []))
    ]
    alignments = [row for row in alignments if row["dense"]] or alignments
    timed = [(reading, stretch) for reading in readings if (stretch := _stretch(reading))]
    if clock.given:
        clock.notes += _spot_logs_in_utc(timed, clock.given)
    for reading, stretch in sorted(timed, key=lambda pair: _turn(*pair)):
        if reading.clock == "utc":
            clock.anchor_on(reading)
        elif reading.clock == "local" and stretch.first_ns >= _UNDATED_NS:
            clock.place_local(reading, stretch)
        elif reading.clock == "local":
            clock.place_undated(reading, stretch, to_wall_ns=0)
        elif reading.clock == "boot" and alignments:
            # Hosts differ in uptime, so the nearest alignment is this host's.
            nearest = min(alignments, key=lambda row: abs(row["boot_ns"] - stretch.first_ns))
            clock.place_undated(reading, stretch, nearest["to_wall_ns"])
        elif reading.clock == "boot":
            clock.notes.append(
                "The I/O traces count from the host's boot, so their calls have no time of day. "
                "Ingest the time alignment trace with them."
            )
    return list(dict.fromkeys(clock.notes))


def _spot_logs_in_utc(timed: list[tuple[Reading, Stretch]], zone: tzinfo) -> list[str]:
    """Some programs log UTC without saying so, while the host's monitors keep its zone."""
    local = [(reading, stretch) for reading, stretch in timed if reading.clock == "local"]
    monitors = [stretch for reading, stretch in local if reading.role == "monitor"]
    notes = []
    for reading, stretch in local:
        in_zone = any(stretch.meets(monitor) for monitor in monitors)
        if not in_zone and any(stretch.meets(_in_utc(monitor, zone)) for monitor in monitors):
            reading.clock = "utc"
            notes.append(f"The log fits the monitors if it is in UTC and they are in {zone}.")
    return notes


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
        reading.clock = "utc"
        stretch = _stretch(reading)
        if self.anchor is None:
            self.anchor = stretch
        elif stretch and reading.role != "monitor":
            moments = (*self.anchor, *stretch)
            self.anchor = Stretch(min(moments), max(moments))

    def place_local(self, reading: Reading, local: Stretch) -> None:
        if reading.role == "monitor" and (swap_ns := self._day_month_swap(local)):
            _shift(reading, swap_ns)
            local = local.shifted(swap_ns)
            self.notes.append("A monitor's date fits the run with the day first, and was read so.")
        zone = self._zone_of(reading, local)
        offsets = {offset_at(ns, zone) for ns in _days_around(local)}
        if len(offsets) == 1:
            _shift(reading, -offsets.pop())
        else:
            _convert_across_a_change(reading, zone, local)
        self.anchor_on(reading)

    def place_undated(self, reading: Reading, stretch: Stretch, to_wall_ns: int) -> None:
        to_wall_ns += self._days_to_add(reading, stretch.shifted(to_wall_ns)) * DAY_NS
        local = stretch.shifted(to_wall_ns)
        _shift(reading, to_wall_ns - offset_at(local.first_ns, self._zone_of(reading, local)))
        self.anchor_on(reading)

    def _days_to_add(self, reading: Reading, wall: Stretch) -> int:
        zone = self.given or next(iter(self.zones), None)
        if self.anchor is None:
            reading.facts.started_at_source = "file time"
            self.notes.append("The monitors give no date. It is --started-at's, else the files'.")
            # The file's time is near its last row, and a given start is near its first.
            near = self.file_time_ns + offset_at(self.file_time_ns, zone or UTC)
            gaps = [(near - edge) / DAY_NS for edge in wall]
            return round(min(gaps, key=lambda days: abs(days - round(days))))
        run = self.anchor.shifted(offset_at(self.anchor.first_ns, zone or UTC))
        days = round((run.first_ns - wall.first_ns) / DAY_NS)
        # A monitor may have been started more than half a day into the run.
        on_the_day, a_day_later = (wall.shifted(n * DAY_NS).meets(run) for n in (days, days + 1))
        return days + (zone is not None and a_day_later and not on_the_day)

    def _day_month_swap(self, local: Stretch) -> int:
        """The shift from 02/10 to 10/02, if only that lines a file up with the run."""
        day = date(1970, 1, 1) + timedelta(days=local.first_ns // DAY_NS)
        if self.anchor is None or day.day > 12 or infer_offset(local, self.anchor):
            return 0
        swap_ns = (date(day.year, day.day, day.month) - day).days * DAY_NS
        return swap_ns if infer_offset(local.shifted(swap_ns), self.anchor) else 0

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
