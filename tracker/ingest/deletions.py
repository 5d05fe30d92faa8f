"""Keeping scheduled ingestion from bringing deleted runs back, by hashes that hold none of their text."""

import json
from collections import defaultdict
from contextlib import suppress

from tracker.ingest.matching import digest
from tracker.ingest.run_files import RunFile, opening
from tracker.ingest.staging import StagedFile
from tracker.records import Row
from tracker.series import Series
from tracker.store import Store, kept


class Deletions:
    """Knows a deleted run's files when moved or grown. Another job's at that path is welcome."""

    def __init__(self, store: Store, experiment: str) -> None:
        rows = store.rows("from store.deletions where place is not null") if store.exists() else []
        self._experiment = experiment
        self._contents = {(row["content"], row["part"]) for row in rows}
        self._at_place = defaultdict(list)
        for row in rows:
            self._at_place[row["place"]].append(row)

    def at(self, path: str) -> list[Row]:
        return self._at_place.get(digest(self._experiment, path), []) if self._at_place else []

    def covers(self, file: RunFile, found: StagedFile) -> bool:
        if file.role == "context":
            return False  # a folder's configuration serves the next job too
        if (
            digest(self._experiment, file.file_name, file.copy.sha256),
            file.index,
        ) in self._contents:
            return True
        return any(
            row["part"] == file.index and _has_grown(row, file, found) for row in self.at(file.path)
        )


def _has_grown(deleted: Row, file: RunFile, found: StagedFile) -> bool:
    """The old copy is gone, so a file that is written out whole is known by how it begins."""
    assert file.reading
    if file.about.is_dated and deleted["first_ns"]:
        return bool(deleted["first_ns"] == file.about.first_ns)
    if begins := json.loads(deleted["opening"] or "null"):
        is_long = any(isinstance(rows, Series) for rows in file.reading.tables.values())
        if begins == (file.about.opening if is_long else opening(file.reading, begins[0])):
            return True
    with suppress(OSError):
        return kept.starts_with(found.file.location, kept.Copy.of_source(deleted))
    return False
