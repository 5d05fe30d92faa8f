"""Pooling another warehouse's runs into this one. The other is only read."""

import json
import shutil
from contextlib import closing
from pathlib import Path

from tracker.errors import TrackerError, UsageError
from tracker.ingest.summary import IngestSummary
from tracker.progress import progress
from tracker.records import Row
from tracker.store import Store, kept, prices, schema
from tracker.store.connections import Connection, fetch_column, fetch_rows, open_for_reading
from tracker.store.durable import move_into_place, sha256_of
from tracker.store.inserts import run_tables
from tracker.store.layout import Layout
from tracker.store.literals import literal
from tracker.store.versions import Names, Versions

# Two warehouses that each ingested the same files gave them different ids.
_RUNS = """
with contents as (
  select run_id, list((parse_filename(path, 'forward_slash'), sha256, part)) as files
  from store.sources group by run_id
)
select run_id, experiment, name, spec,
  if(made_by = 'ingest', sha256(experiment || list_sort(files)::varchar), run_id) as identity
from store.runs
join store.versions using (experiment, version)
left join contents using (run_id)
order by version, added_at
"""


def merge_warehouse(store: Store, other: Store) -> IngestSummary:
    """Runs keep their ids, experiments, prices and edits. Versions are numbered afresh."""
    if other.root == store.root:
        raise UsageError(f"{other.root} is the warehouse being written to. Name another one.")
    with store.staging() as scratch, store.lock("ingest"):
        copy = _current_copy(other, scratch)
        with closing(open_for_reading(copy.database)) as theirs:
            runs = fetch_rows(theirs, _RUNS)
            ours = store.rows(_RUNS) if store.exists() else []
            known = {value for run in ours for value in (run["run_id"], run["identity"])}
            new = [run for run in runs if not {run["run_id"], run["identity"]} & known]
            moves = _stage_files(theirs, other.layout, store.layout, new, scratch)
        if new or not store.exists():
            with store.writing() as connection:
                connection.execute(f"attach {literal(copy.database)} as other (read_only)")
                _copy_rows(connection, new)
                move_into_place(moves)
    added = {run["run_id"] for run in new}
    return IngestSummary(
        added=[run["name"] for run in new],
        unchanged=[run["name"] for run in runs if run["run_id"] not in added],
    )


def _current_copy(other: Store, scratch: Path) -> Layout:
    """Their snapshot, upgraded if it is of an earlier format."""
    copy = Layout(scratch / "other")
    copy.root.mkdir()
    shutil.copyfile(
        other.layout.link if other.layout.link.exists() else other.layout.database, copy.database
    )
    with closing(open_for_reading(copy.database)) as connection:
        schema.is_current(connection, other.layout)
    with schema.open_current(copy):
        return copy


def _stage_files(
    theirs: Connection, source: Layout, target: Layout, runs: list[Row], scratch: Path
) -> list[tuple[Path, Path]]:
    """Verified copies of the runs' files, each with the place that it is to move to."""
    chosen = "where run_id in (select unnest(?::varchar[]))", [[run["run_id"] for run in runs]]
    parquet = fetch_rows(theirs, f"from store.bulk_files {chosen[0]}", chosen[1])
    hashes = fetch_column(
        theirs, f"select distinct sha256 from store.sources {chosen[0]}", chosen[1]
    )
    moves: list[tuple[Path, Path]] = []
    for file in progress(parquet, "Copying Parquet files"):
        place = file["table_name"], file["run_id"], file["file_name"]
        staged = _copied(source, source.parquet(*place), scratch / f"file-{len(moves)}")
        if sha256_of(staged) != file["sha256"]:
            raise _damaged(source, source.parquet(*place))
        moves.append((staged, target.parquet(*place)))
    for sha256 in progress(list(filter(None, hashes)), "Copying sources"):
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


def _copy_rows(connection: Connection, runs: list[Row]) -> None:
    versions, names = Versions(connection), Names(connection)
    for run in runs:
        run["version"] = versions.number(run["experiment"], json.loads(run["spec"] or "null"))
        run["name"] = names.claim(run["experiment"], run["version"], run["name"])
    connection.execute(
        "create temporary table arriving as select unnest(?::varchar[]) as run_id, "
        "unnest(?::bigint[]) as version, unnest(?::varchar[]) as name",
        [[run[column] for run in runs] for column in ("run_id", "version", "name")],
    )
    for table in run_tables(connection):
        renamed = "replace (arriving.version as version, arriving.name as name)" * (table == "runs")
        connection.execute(
            f"insert into store.{table} by name select theirs.* {renamed} "
            f"from other.store.{table} as theirs join arriving using (run_id)"
        )
    connection.execute(
        "delete from store.deletions where deleted_run_id in (select run_id from arriving)"
    )
    prices.price_runs(connection, [run["run_id"] for run in runs])
