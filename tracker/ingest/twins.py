"""Noticing one job that was logged in two formats, and so became two runs."""

import itertools
import math
import posixpath
from collections import defaultdict

from tracker.records import NS_PER_S, RunRecord

# Two logs of one job start and stop at slightly different moments.
DURATION_TOLERANCE = 0.1
# Their time zones may have been guessed differently.
DAY_NS = 86_400 * NS_PER_S


def warn_of_twins(logged_runs: list[RunRecord]) -> None:
    """They are not joined, since nothing proves that they are one job."""
    folders: dict[str, dict[str, list[RunRecord]]] = defaultdict(lambda: defaultdict(list))
    for record in logged_runs:
        first = record.rows("sources")[0]
        folders[posixpath.dirname(first["path"])][first["format"]].append(record)
    for formats in folders.values():
        only_of_their_format = [records[0] for records in formats.values() if len(records) == 1]
        for one, other in itertools.combinations(only_of_their_format, 2):
            if _last_about_as_long(one, other) and not _are_days_apart(one, other):
                one.warnings.append(
                    f"It lies beside {other.name} and lasted about as long. If they are one job, "
                    "its cost counts twice: delete both, then ingest their files with --run NAME."
                )


def _last_about_as_long(one: RunRecord, other: RunRecord) -> bool:
    one_s, other_s = one.found.duration_s, other.found.duration_s
    return bool(one_s and other_s and math.isclose(one_s, other_s, rel_tol=DURATION_TOLERANCE))


def _are_days_apart(*pair: RunRecord) -> bool:
    starts = [run.found.started_at for run in pair if run.found.started_at_source == "recorded"]
    return len(starts) == 2 and abs((starts[0] or 0) - (starts[1] or 0)) > DAY_NS
