"""Builds runs from their files, whether those were just staged or are kept in the warehouse."""

import copy
import posixpath
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tracker.ingest.assembly import assemble
from tracker.ingest.files import FoundFile
from tracker.ingest.grouping import natural_order
from tracker.ingest.names import params_from_name
from tracker.ingest.naming import common_folder, names_within_run, stem
from tracker.ingest.options import IngestOptions
from tracker.ingest.parts import Outline, Part
from tracker.ingest.staging import StagedFile, StagingArea, read_kept
from tracker.readers import Reading
from tracker.records import Row, RunRecord
from tracker.store import Store, kept
from tracker.store.connections import Connection
from tracker.store.writer import prepare, write_runs


class Workbench:
    def __init__(self, store: Store, area: StagingArea, staged: Iterable[StagedFile] = ()) -> None:
        self.store, self.area = store, area
        self._files = {(file.file.path, file.sha256): file for file in staged}
        self._released: set[str | None] = set()

    def read(self, part: Part) -> StagedFile:
        """The part's file with its readings, from the kept copy if it has not been read yet."""
        key = part.path, part.sha256
        if key not in self._files:
            found = FoundFile(part.path, self.store.layout.kept_copy(part.sha256))
            self._files[key] = StagedFile(found, part.bytes, part.modified_ns, part.sha256)
        staged = self._files[key]
        if staged.readings is None:
            read_kept(staged, self._copy_of(staged), self.area)
        return staged

    def build(self, record: RunRecord, parts: list[Part], options: IngestOptions) -> RunRecord:
        """Fill the record with all that its files say, and make it ready to store."""
        parts = sorted(parts, key=lambda part: (natural_order(part.path), part.index))
        if record.made_by == "ingest":
            record.found.params = _params_in_names(parts, options.name_pattern)
            # A late file can change which folder they all share.
            names = names_within_run(parts)
            parts = [replace(part, name=names[part.path]) for part in parts]
        readings = []
        for part in parts:
            is_only_kept = record.made_by != "ingest" and is_artifact(part.name or "")
            reading, failure = (None, None) if is_only_kept else self._reading(part)
            record.add("sources", [source_row(part, options, reading, failure)])
            readings += [reading] if reading else []
        if readings:
            assemble(record, readings, options, min(part.modified_ns for part in parts))
        record.warnings = list(dict.fromkeys(record.warnings))
        prepare(record, self.area.folder)
        return record

    def save(self, records: Sequence[RunRecord]) -> None:
        with self.saving(records):
            pass

    @contextmanager
    def saving(self, records: Sequence[RunRecord]) -> Iterator[Connection]:
        """A transaction that holds these built runs and the copies of their files."""
        with self.store.lock("write"):
            with self.store.writing() as connection:
                self.release(kept.hashes_of(connection, [record.run_id for record in records]))
                write_runs(connection, self.store.layout, records)
                self.keep({row["sha256"] for record in records for row in record.rows("sources")})
                yield connection
                unused = kept.unreferenced(self.store.layout, connection, self._released)
            for path in unused:
                path.unlink(missing_ok=True)

    def keep(self, hashes: set[str | None]) -> None:
        copies = {
            file.sha256: copy
            for file in self._files.values()
            if file.sha256 and file.sha256 in hashes
            if (copy := self._copy_of(file)) != self.store.layout.kept_copy(file.sha256)
        }
        kept.adopt(self.store.layout, copies)
        for file in self._files.values():
            if file.sha256 in copies:
                file.copy = None

    def release(self, hashes: Iterable[str | None]) -> None:
        """These copies go if nothing needs them after the commit, as with a file that has grown."""
        self._released.update(hashes)

    def _reading(self, part: Part) -> tuple[Reading | None, str | None]:
        staged = self.read(part)
        readings = staged.readings or []
        if part.index >= len(readings):
            return None, staged.failure
        # Assembly changes a reading, and a context serves several runs.
        reading = readings[part.index]
        return copy.deepcopy(reading) if reading.role == "context" else reading, None

    def _copy_of(self, staged: StagedFile) -> Path:
        """A file that was as last seen has no copy if its run has been deleted since."""
        in_warehouse = self.store.layout.kept_copy(staged.sha256 or "")
        if not staged.copy and not in_warehouse.exists() and staged.file.location.exists():
            fresh = kept.make_copy(staged.file.location, self.area.folder)
            staged.copy = fresh.location if fresh.sha256 == staged.sha256 else None
        return staged.copy or in_warehouse


def is_artifact(name: str) -> bool:
    """Whatever lies in a run's artifacts/ folder is kept, and never read."""
    return "artifacts" in name.split("/")[:-1]


def source_row(
    part: Part, options: IngestOptions, reading: Reading | None, failure: str | None
) -> Row:
    return {
        "experiment": options.experiment,
        "path": part.path,
        "name": part.name or part.file_name,
        "part": part.index,
        "sha256": part.sha256 or None,
        "bytes": part.bytes,
        "modified_ns": part.modified_ns,
        "format": reading and reading.format,
        "status": "ingested" if reading else "failed" if failure else "kept",
        "message": " ".join(reading.warnings) or None if reading else failure,
        "outline": reading and vars(Outline.of(reading)),
        "options": options.given(),
        "added_at": time.time_ns(),
    }


def _params_in_names(parts: list[Part], pattern: str | None) -> dict[str, object]:
    folder = posixpath.basename(common_folder([part.folder for part in parts]))
    logs = [stem(part.file_name) for part in parts if part.role == "log" or len(parts) == 1]
    params: dict[str, object] = {}
    for name in [folder, *logs[:1]]:
        params |= params_from_name(name, pattern)
    return params
