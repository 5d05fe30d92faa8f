"""Keeping scheduled ingestion from bringing deleted runs back."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from tracker.ingest.growth import starts_with
from tracker.ingest.parts import Part
from tracker.ingest.reconcile import Outcome
from tracker.records import Row
from tracker.store import Store

_DELETED = """
select *, (parse_filename(path, 'forward_slash'), sha256, part) as content
from store.deletions where experiment = ?
"""


class Deletions:
    """Knows a deleted run's files when moved or grown. Another job's at that path is welcome."""

    def __init__(self, store: Store, experiment: str, locations: Mapping[str, Path]) -> None:
        rows = store.rows(_DELETED, [experiment]) if store.exists() else []
        self._locations = locations
        self._contents = {row["content"] for row in rows}
        self._at_place = defaultdict(list)
        for row in rows:
            self._at_place[row["path"], row["part"]].append(row)

    def left_out_of(self, outcomes: list[Outcome]) -> list[Outcome]:
        return [outcome for outcome in outcomes if self._survives(outcome)]

    def _survives(self, outcome: Outcome) -> bool:
        """Takes deleted files out. A late rank or checkpoint of a deleted job goes with them."""
        held = {part.place for part in outcome.stored.parts} if outcome.stored else set()
        deleted = [part for part in outcome.changed if part.place not in held and self._has(part)]
        outcome.changed = [part for part in outcome.changed if part not in deleted]
        is_deleted_job = any(part.role != "monitor" for part in deleted)
        is_empty = all(part.role == "context" for part in outcome.changed)
        return bool(outcome.stored) or not (is_deleted_job or is_empty)

    def _has(self, part: Part) -> bool:
        if part.role == "context":
            return False  # a folder's configuration serves the next job too
        earlier = self._at_place[part.place]
        return part.content in self._contents or any(self._grew(row, part) for row in earlier)

    def _grew(self, deleted: Row, part: Part) -> bool:
        """The old records are gone, so a file that is written out whole is known by its start."""
        if deleted["first_ns"] and deleted["first_ns"] == part.about.first_ns:
            return bool(part.about.clock != "relative")
        location = self._locations[part.path]
        return starts_with(location, deleted["bytes"], deleted["sha256"])
