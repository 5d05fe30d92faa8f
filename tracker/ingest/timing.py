"""When a run started and how long it took, from what its files say."""

from tracker.ingest.precedence import strongest
from tracker.readers import Reading
from tracker.records import NS_PER_S, Facts, RunRecord


def set_times(
    record: RunRecord, readings: list[Reading], given: int | None, file_time: int
) -> None:
    """`given` is the start that the user stated. The file's time is the last resort."""
    _set_duration(record, readings)
    _set_start(record.found, readings, given, file_time)
    _lay_epochs_end_to_end(record)


def _set_duration(record: RunRecord, readings: list[Reading]) -> None:
    timed = strongest(reading for reading in readings if reading.facts.duration_s is not None)
    if len(timed) > 1:
        epochs = record.rows("epochs")
        # Undated logs of a resumed job seem to overlap, but their epochs cannot.
        in_epochs_s = sum(row.get("duration_s") or 0 for row in epochs)
        record.found.duration_s = max(in_epochs_s, _time_covered_s([each.facts for each in timed]))
    elif not timed and all(reading.role in ("monitor", "context") for reading in readings):
        on_one_clock = [reading for reading in readings if reading.clock == "utc"] or readings[:1]
        ends = [
            ns for each in on_one_clock for ns in (each.first_ns, each.last_ns) if ns is not None
        ]
        record.found.duration_s = (max(ends) - min(ends)) / NS_PER_S if len(set(ends)) > 1 else None


def _time_covered_s(stretches: list[Facts]) -> float:
    """Ranks overlap and count once. The pause before a restart does not count."""
    if any(facts.started_at is None for facts in stretches):
        return max(facts.duration_s or 0 for facts in stretches)
    covered_ns = reached_ns = 0
    for start_ns, seconds in sorted((f.started_at or 0, f.duration_s or 0) for f in stretches):
        end_ns = start_ns + round(seconds * NS_PER_S)
        covered_ns += max(0, end_ns - max(start_ns, reached_ns))
        reached_ns = max(reached_ns, end_ns)
    return covered_ns / NS_PER_S


def _set_start(facts: Facts, readings: list[Reading], given: int | None, file_time: int) -> None:
    dated = strongest(
        reading
        for reading in readings
        if _start_of(reading) is not None and not (given and reading.role == "monitor")
    )
    if dated:
        facts.started_at = min(_start_of(reading) or 0 for reading in dated)
        facts.started_at_source = dated[0].facts.started_at_source or "recorded"
    elif given:
        facts.started_at, facts.started_at_source = given, "given"
    else:
        facts.started_at, facts.started_at_source = file_time, "file time"


def _start_of(reading: Reading) -> int | None:
    return reading.facts.started_at or (reading.first_ns if reading.clock == "utc" else None)


def _lay_epochs_end_to_end(record: RunRecord) -> None:
    """Not from a file's time, which is nearer the run's end than its start."""
    facts = record.found
    epochs = record.rows("epochs")
    is_undated = all(row.get("started_at") is None for row in epochs)
    if not (epochs and is_undated and facts.started_at) or facts.started_at_source == "file time":
        return
    start = facts.started_at
    for row in epochs:
        row["started_at"] = start
        if row.get("duration_s") is None:
            break
        start += round(row["duration_s"] * NS_PER_S)
    record.tables["epochs"] = [epochs]
