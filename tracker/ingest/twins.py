"""Noticing one job that was logged in two formats, and so became two runs."""

import itertools
import math
from collections import defaultdict
from pathlib import PurePosixPath

from tracker.ingest.curves import opening_losses, share_a_loss
from tracker.records import NS_PER_S, RunRecord

# Two logs of one job start and stop at slightly different moments.
DURATION_TOLERANCE = 0.1
# Their time zones may have been guessed differently.
DAY_NS = 86_400 * NS_PER_S
# A trainer's logs lie this far below their common folder, as in runs/DATE/events.
FOLDER_LEVELS = 3


def warn_of_twins(logged_runs: list[RunRecord]) -> None:
    """They are not joined, since two jobs with one seed log the same losses too."""
    twins: dict[str, dict[str, str]] = defaultdict(dict)
    for one, other in _neighbours(logged_runs):
        if _look_alike(one, other) and not _are_days_apart(one, other):
            twins[one.run_id][other.run_id] = other.name
    named = {run_id for others in twins.values() for run_id in others}
    for record in logged_runs:
        if record.run_id in twins and record.run_id not in named:
            record.warnings.append(
                f"It looks like the same job as {' and '.join(twins[record.run_id].values())}. If "
                "so, its cost counts twice: delete them, then ingest their files with --run NAME."
            )


def _neighbours(records: list[RunRecord]) -> list[tuple[RunRecord, RunRecord]]:
    """Pairs of runs in a folder, or under it, each the only one of its format there."""
    places: dict[object, dict[str, list[RunRecord]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        source = record.rows("sources")[0]
        folders = PurePosixPath(source["path"]).parents[:FOLDER_LEVELS]
        for place in [("in", folders[0]), *(("under", folder) for folder in folders)]:
            places[place][source["format"]].append(record)
    # A pair meets again under every folder above it.
    pairs = {}
    for formats in places.values():
        only_of_their_format = [runs[0] for runs in formats.values() if len(runs) == 1]
        for one, other in itertools.combinations(only_of_their_format, 2):
            pairs[one.run_id, other.run_id] = one, other
    return list(pairs.values())


def _look_alike(*pair: RunRecord) -> bool:
    one_s, other_s = (run.found.duration_s for run in pair)
    lie_together = len({PurePosixPath(run.rows("sources")[0]["path"]).parent for run in pair}) == 1
    if lie_together and one_s and math.isclose(one_s, other_s or 0, rel_tol=DURATION_TOLERANCE):
        return True
    return share_a_loss(*(opening_losses(run.tables.get("metrics", [])) for run in pair), values=2)


def _are_days_apart(*pair: RunRecord) -> bool:
    starts = [run.found.started_at for run in pair if run.found.started_at_source == "recorded"]
    return len(starts) == 2 and abs((starts[0] or 0) - (starts[1] or 0)) > DAY_NS
