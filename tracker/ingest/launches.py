"""What two readings' times and steps say of them: one launch, or one after the other?"""

import math
import re
from collections.abc import Iterable

from tracker.ingest.run_files import Metadata, RunFile
from tracker.ingest.zones import DAY_NS, HOUR_NS, MINUTE_NS

# More than hosts' clocks differ by, and than the ranks of one launch start apart.
FAR_APART_NS = 10 * MINUTE_NS
# No time zone is further from UTC.
ZONES_NS = 14 * HOUR_NS
# A job id or a step that comes up again after this long is another job's.
FORGOTTEN_NS = 60 * DAY_NS


def gap_ns(one: Metadata, other: Metadata) -> int | None:
    """The time between two readings: below zero, what they share. None if one is undated."""
    if not (one.is_dated and other.is_dated):
        return None
    (start, end), (other_start, other_end) = one.extent, other.extent
    return max(start, other_start) - min(end, other_end)


def ranges(one: Metadata, other: Metadata) -> tuple[float, float, float, float, float] | None:
    """Each one's first and last step or, failing those, epoch, and how far two logs may differ."""
    if one.first_step is not None and other.first_step is not None:
        own = [(each.first_step or 0, each.last_step) for each in (one, other)]
        slack = max(one.step_interval, other.step_interval, 1)
    elif one.first_epoch is not None and other.first_epoch is not None:
        own = [(each.first_epoch or 0, each.last_epoch) for each in (one, other)]  # type: ignore[misc]
        slack = 1
    else:
        return None
    (first, last), (other_first, other_last) = ((a, a - 1 if b is None else b) for a, b in own)
    return first, last, other_first, other_last, slack


def share_steps(one: Metadata, other: Metadata) -> bool | None:
    """None if they have no count in common. Formats may count from 0 or from 1."""
    if (found := ranges(one, other)) is None:
        return None
    first, last, other_first, other_last, _ = found
    return max(first, other_first) <= min(last, other_last) or (one.is_fresh and other.is_fresh)


def have_same_steps(one: Metadata, other: Metadata) -> bool:
    if (found := ranges(one, other)) is None:
        return False
    first, last, other_first, other_last, slack = found
    if one.first_step is None or other.first_step is None:
        return abs(first - other_first) <= 1 and abs(last - first - other_last + other_first) < 1
    return abs(first - other_first) <= slack and abs(last - other_last) <= slack


def is_one_launch(one: Metadata, other: Metadata) -> bool:
    """Whether records in two formats are of the same time or the same steps."""
    if one.job_id and other.job_id and one.job_id != other.job_id:
        return False
    gap, are_logs = gap_ns(one, other), one.role == other.role == "log"
    if gap is not None and gap <= 0:
        shorter = min(each.extent[1] - each.extent[0] for each in (one, other))
        return not are_logs or (_keep_pace(one, other) and -2 * gap >= shorter)
    if gap is not None and (one.clock == other.clock or gap > ZONES_NS):
        return False
    if not are_logs:
        log, trace = (one, other) if one.role == "log" else (other, one)
        is_tied = log.job is not None and log.job in (trace.job, trace.format)
        return is_tied or (gap is not None and bool(share_steps(one, other)))
    durations = sorted(filter(None, (one.duration_s, other.duration_s)))
    return have_same_steps(one, other) and not (durations[1:] and durations[1] > 2 * durations[0])


def _keep_pace(one: Metadata, other: Metadata) -> bool:
    """Whether two logs of the same time went through much the same steps, or as quickly."""
    if (found := ranges(one, other)) is None or not share_steps(one, other):
        return found is None
    first, last, other_first, other_last, _ = found
    counts = [last - first + 1, other_last - other_first + 1]
    lengths = [each.extent[1] - each.extent[0] for each in (one, other)]
    paces = [counts[0] * lengths[1], counts[1] * lengths[0]]
    return any(max(pair) <= 3 * min(pair) + 2 for pair in (counts, paces)) or min(counts) < 3


def last_alike(one: Metadata, other: Metadata) -> bool:
    """Whether two logs that cannot be compared by time took about as long."""
    are_comparable = one.format == other.format or gap_ns(one, other) is not None
    if are_comparable or not (one.duration_s and other.duration_s):
        return False
    return math.isclose(one.duration_s, other.duration_s, rel_tol=0.1)


def carries_on(later: Metadata, earlier: Metadata) -> bool:
    """Whether a launch starts from a step that an earlier one reached."""
    if not later.is_resumed or (found := ranges(later, earlier)) is None:
        return False
    first, _, earlier_first, earlier_last, _ = found
    # Jobs that share a first step may be a sweep from one checkpoint.
    if first == earlier_first and not earlier.was_stopped:
        return False
    # A job that is told to stop saves a checkpoint between two of its reports.
    return earlier_first <= first <= earlier_last + max(earlier.step_interval, 1)


def name_other_jobs(one: Metadata, other: Metadata) -> bool:
    own, its = one.identity or {}, other.identity or {}
    return any(own[name] != its[name] for name in own.keys() & its.keys())


def in_launch_order(files: Iterable[RunFile]) -> list[RunFile]:
    """By time if all are dated, else by step. One file's launches stay in its order."""
    ordered = sorted(
        files, key=lambda f: (natural_order(f.path), f.added_ns * f.is_replaced or 2**63, f.index)
    )
    if all(file.about.is_dated for file in ordered):
        return sorted(ordered, key=lambda file: file.about.extent[0])
    reached: dict[tuple[str, object], float] = {}

    def progress(file: RunFile) -> tuple[float, int]:
        own = file.path, file.copy.pieces
        reached[own] = max(reached.get(own, 0), file.about.first or 0, 1)
        return reached[own], file.modified_ns if file.about.is_resumed else 0

    return sorted(ordered, key=progress)


def natural_order(text: str) -> list[str | int]:
    """Sorts worker2 before worker10."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", text))]
