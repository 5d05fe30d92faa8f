"""Pooling another warehouse's runs into this one. The other is only read."""

import json
import math
import shutil
from pathlib import Path

from tracker.errors import TrackerError, UsageError
from tracker.ingest import history
from tracker.ingest.summary import IngestSummary
from tracker.progress import progress
from tracker.records import Facts, Row
from tracker.store import Store, kept, parquet, schema
from tracker.store.connections import Connection, fetch_rows, open_for_reading
from tracker.store.durable import move_into_place, sha256_of
from tracker.store.inserts import delete_runs, run_tables
from tracker.store.layout import Layout
from tracker.store.literals import literal
from tracker.store.run_rows import load_runs, replace_rows, restated
from tracker.store.versions import Names, Versions

_EDITABLE = {"params", "tags", "note", "instance_type", "instance_count", "spot", "cluster"}

# Two warehouses that each ingested the same files gave them different ids.
_RUNS = """
with contents as (
  select run_id, list((parse_filename(path, 'forward_slash'), sha256, part)) as files,
    sum(bytes) as bytes
  from store.sources group by run_id
)
select run_id, experiment, name, spec, coalesce(bytes, 0) as bytes,
  if(made_by = 'ingest', sha256(experiment || list_sort(files)::varchar), run_id) as identity
from store.runs
join store.versions using (experiment, version)
left join contents using (run_id)
order by version, added_at
"""


def merge_warehouse(store: Store, other: Store, *, scheduled: bool = False) -> IngestSummary:
    """Runs keep their ids, experiments, prices and edits. Versions are numbered afresh.

    A run that came earlier and has grown there since is replaced, and keeps its edits from here.
    """
    if other.root == store.root:
        raise UsageError(f"{other.root} is the warehouse being written to. Name another one.")
    with store.staging() as scratch, store.deciding():
        copy = _current_copy(other, scratch)
        ours = store.rows(_RUNS) if store.exists() else []
        sizes, identities = {r["run_id"]: r["bytes"] for r in ours}, {r["identity"] for r in ours}
        unwanted = history.deleted_run_ids(store) if scheduled else set()
        with open_for_reading(copy.database) as theirs:
            runs = [run for run in fetch_rows(theirs, _RUNS) if run["run_id"] not in unwanted]
            new = [r for r in runs if r["run_id"] not in sizes and r["identity"] not in identities]
            grown = [r for r in runs if r["bytes"] > sizes.get(r["run_id"], math.inf)]
            moves = _stage_files(theirs, other.layout, store.layout, _ids(new + grown), scratch)
        if new or grown or not store.exists():
            with store.writing() as connection:
                connection.execute(f"attach {literal(copy.database)} as other (read_only)")
                _copy_prices(connection)
                _add_runs(connection, new)
                _replace_runs(connection, store.layout, _ids(grown))
                move_into_place(moves)
    taken = set(_ids(new + grown))
    return IngestSummary(
        added=[run["name"] for run in new],
        updated=[run["name"] for run in grown],
        unchanged=[run["name"] for run in runs if run["run_id"] not in taken],
    )


def _ids(runs: list[Row]) -> list[str]:
    return [run["run_id"] for run in runs]


def _current_copy(other: Store, scratch: Path) -> Layout:
    """Their snapshot, upgraded if it is of an earlier format."""
    copy = Layout(scratch / "other")
    copy.root.mkdir()
    shutil.copyfile(
        other.layout.link if other.layout.link.exists() else other.layout.database, copy.database
    )
    with open_for_reading(copy.database) as connection:
        schema.is_current(connection, other.layout)
    with schema.open_current(copy):
        return copy


def _stage_files(
    theirs: Connection, source: Layout, target: Layout, run_ids: list[str], scratch: Path
) -> list[tuple[Path, Path]]:
    """Verified copies of the runs' files, each with the place that it is to move to."""
    parquet_files = fetch_rows(theirs, "from store.bulk_files where run_id = any(?)", [run_ids])
    moves: list[tuple[Path, Path]] = []
    for file in progress(parquet_files, "Copying Parquet files"):
        place = file["table_name"], file["run_id"], file["file_name"]
        staged = _copied(source, source.parquet(*place), scratch / f"file-{len(moves)}")
        if sha256_of(staged) != file["sha256"]:
            raise _damaged(source, source.parquet(*place))
        moves.append((staged, target.parquet(*place)))
    for sha256 in progress(kept.hashes_of(theirs, run_ids), "Copying sources"):
        staged = _copied(source, source.kept_copy(sha256), scratch / sha256)
        try:
            kept.restore(staged, sha256)
        except TrackerError:
            raise _damaged(source, source.kept_copy(sha256)) from None
        moves.append((staged, target.kept_copy(sha256)))
    return moves


def _copied(source: Layout, path: Path, copy: Path) -> Path:
    if not (path.is_file() and ".." not in path.parts and path.is_relative_to(source.root)):
        raise _damaged(source, path)
    return Path(shutil.copyfile(path, copy))


def _damaged(source: Layout, path: Path) -> TrackerError:
    return TrackerError(
        f"{path} is missing or damaged, so nothing of that warehouse was merged. Run "
        f"`tracker check --warehouse {source.root}`, then try again."
    )


def _copy_prices(connection: Connection) -> None:
    """Only those of machines that have no price here, so that no price of ours changes."""
    for table in ("instances", "prices"):
        connection.execute(f"""
            insert into store.{table} by name from other.store.{table}
            where not shipped
              and lower(instance_type) not in (select lower(instance_type) from store.{table})
        """)


def _add_runs(connection: Connection, runs: list[Row]) -> None:
    theirs = _their_rows(connection, _ids(runs))
    versions, names = Versions(connection), Names(connection)
    for run in runs:
        version = versions.number(run["experiment"], json.loads(run["spec"] or "null"))
        run["name"] = names.claim(run["experiment"], version, run["name"])
        theirs[run["run_id"]] |= {"version": version, "name": run["name"]}
    _store(connection, theirs)
    connection.execute("delete from store.deletions where deleted_run_id = any(?)", [list(theirs)])


def _replace_runs(connection: Connection, layout: Layout, run_ids: list[str]) -> None:
    rows = _their_rows(connection, run_ids)
    for run_id, ours in load_runs(connection, run_ids).items():
        place = {name: ours[name] for name in ("experiment", "version", "name", "added_at")}
        rows[run_id] = restated(rows[run_id], Facts(**_edits(ours))) | place
    replaced = parquet.files_of(connection, layout, run_ids)
    delete_runs(connection, run_ids)
    _store(connection, rows)
    parquet.retire(connection, layout, replaced - parquet.files_of(connection, layout, run_ids))


def _edits(ours: Row) -> Row:
    """A launcher states how its run ended too, and there the later word is theirs."""
    return {name: value for name, value in ours["stated"].items() if name in _EDITABLE}


def _their_rows(connection: Connection, run_ids: list[str]) -> dict[str, Row]:
    return load_runs(connection, run_ids, table="other.store.runs")


def _store(connection: Connection, runs: dict[str, Row]) -> None:
    replace_rows(connection, list(runs.values()))
    for table in set(run_tables(connection)) - {"runs"} if runs else ():
        connection.execute(
            f"insert into store.{table} by name from other.store.{table} where run_id = any(?)",
            [list(runs)],
        )
