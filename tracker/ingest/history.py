"""What the warehouse remembers of earlier ingestion into an experiment."""

import json
import posixpath
import zlib
from dataclasses import dataclass
from typing import Any

from tracker.ingest.files import FoundFile
from tracker.ingest.parts import Outline, Part
from tracker.ingest.staging import StagedFile
from tracker.readers import all_readers
from tracker.records import Row
from tracker.store import Store
from tracker.store.connections import Connection
from tracker.store.inserts import insert
from tracker.version import VERSION

# The ingested runs that these files could repeat, continue or join, with all of their sources.
_RELATED_SOURCES = """
with own as (
  select sources.*, runs.name as run, runs.added_at as run_added_at
  from store.sources join store.runs using (run_id)
  where runs.made_by = 'ingest' and $experiment in (sources.experiment, runs.experiment)
)
select * from own
where run_id in (
  select run_id from own
  where sha256 = any($hashes)
     or regexp_replace(path, '/[^/]*$', '') = any($folders)
     or regexp_replace(path, '(/[^/]*){2}$', '') = any($folders)
        and (outline ->> 'levels_up') != '0'
     or $run in (run, options ->> 'run')
  union all
  -- A late rank may come from any host's folder, but only a job that lacks one can take it.
  select run_id from own
  where (outline ->> 'world_size')::hugeint = any($world_sizes)
  group by run_id, outline ->> 'role', outline ->> 'world_size'
  having count(distinct outline ->> 'rank') < (outline ->> 'world_size')::hugeint
)
order by run_added_at, run_id
"""


@dataclass(eq=False)
class StoredRun:
    run_id: str
    name: str
    parts: list[Part]

    @property
    def options(self) -> dict[str, Any]:
        return self.parts[0].options


def related_runs(
    store: Store, experiment: str, parts: list[Part], run: str | None
) -> list[StoredRun]:
    """Oldest first."""
    if not (parts and store.exists()):
        return []
    folders = {folder for part in parts for folder in (part.folder, posixpath.dirname(part.path))}
    rows = store.rows(
        _RELATED_SOURCES,
        {
            "experiment": experiment,
            "hashes": [part.sha256 for part in parts],
            "folders": [folder.rstrip("/") for folder in folders],
            "world_sizes": list({part.about.world_size for part in parts} - {None, 1}),
            "run": run,
        },
    )
    runs: dict[str, StoredRun] = {}
    for row in rows:
        stored = runs.setdefault(row["run_id"], StoredRun(row["run_id"], row["run"], []))
        stored.parts.append(Part.of_source(row))
    return list(runs.values())


def deleted_run_ids(store: Store) -> set[str]:
    query = "select distinct deleted_run_id from store.deletions"
    return {run_id for (run_id,) in store.table(query).rows} if store.exists() else set()


def readers_edition(store: Store) -> str:
    formats = sorted(reader.format for reader in all_readers())
    return f"{VERSION} {zlib.crc32(repr([formats, store.settings()]).encode())}"


def last_seen(store: Store, experiment: str, files: list[FoundFile]) -> dict[str, StagedFile]:
    """These files as they were when the present readers last read them."""
    if not store.exists():
        return {}
    by_path = {file.path: file for file in files}
    rows = store.rows(
        "from store.seen_files where experiment = ? and readers = ? and path = any(?)",
        [experiment, readers_edition(store), list(by_path)],
    )
    return {
        row["path"]: StagedFile(
            by_path[row["path"]],
            row["bytes"],
            row["modified_ns"],
            row["sha256"],
            row["failure"],
            [Outline(**outline) for outline in json.loads(row["outlines"])],
        )
        for row in rows
    }


def seen_row(file: StagedFile) -> Row:
    return {
        "path": file.file.path,
        "bytes": file.bytes,
        "modified_ns": file.modified_ns,
        "sha256": file.sha256,
        "failure": file.failure,
        "outlines": [vars(outline) for outline in file.outlines],
    }


def remember(
    connection: Connection, store: Store, experiment: str, files: list[StagedFile]
) -> None:
    rows = list(map(seen_row, files))
    connection.execute(
        "delete from store.seen_files where experiment = ? and path = any(?)",
        [experiment, [row["path"] for row in rows]],
    )
    shared = {"experiment": experiment, "readers": readers_edition(store)}
    insert(connection, "seen_files", [(shared, rows)])
