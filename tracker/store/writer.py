"""Storing runs. A run that is already there is replaced, and keeps its name and stated facts."""

import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tracker.records import Row, Rows, RunRecord
from tracker.store import Store, parquet
from tracker.store.compaction import compacted
from tracker.store.connections import Connection
from tracker.store.durable import move_into_place, sha256_of
from tracker.store.inserts import delete_runs, insert
from tracker.store.layout import Layout
from tracker.store.run_rows import load_runs, replace_rows, with_facts
from tracker.store.sql_files import SQL_FOLDER
from tracker.store.versions import Names, Versions
from tracker.version import VERSION

# Summing a small run keeps only one core busy. More at once would cost memory on large ones.
RUNS_AT_ONCE = 2
_SUMS_OF = {"metrics": "metric_sums", "device_samples": "gpu_sums"}


def save_runs(store: Store, records: Sequence[RunRecord]) -> None:
    """Afterwards each record has the name that it was stored under."""
    with store.staging() as scratch:
        with ThreadPoolExecutor(RUNS_AT_ONCE) as pool:
            list(pool.map(lambda record: prepare(record, scratch), records))
        with store.writing() as connection:
            write_runs(connection, store.layout, records)


def prepare(record: RunRecord, scratch: Path) -> None:
    """The slow part of storing a run, which needs no lock."""
    if any(file.table == "spans" for file in record.bulk):
        from tracker.store.summaries import summarise

        summarise(record, scratch)
        record.bulk = compacted(record.bulk, scratch)
    if any(file.table == "io_calls" for file in record.bulk):
        from tracker.store.io_sums import add_io_sums

        add_io_sums(record)
    listed = [
        {
            "table_name": file.table,
            "file_name": file.path.name,
            "sha256": sha256_of(file.path),
            "rank": file.rank,
            "offset_ns": file.offset_ns,
        }
        for file in record.bulk
    ]
    record.add("bulk_files", listed)


def write_runs(connection: Connection, layout: Layout, records: Sequence[RunRecord]) -> None:
    """Add prepared runs to an open transaction. Their Parquet files move into the warehouse."""
    stored = load_runs(connection, [record.run_id for record in records])
    versions, names = Versions(connection), Names(connection)
    run_rows = []
    pieces: dict[str, list[tuple[Row, Rows]]] = defaultdict(list)
    for record in records:
        row = stored.get(record.run_id) or _new_row(record, versions, names)
        record.experiment, record.name = row["experiment"], row["name"]
        run_rows.append(
            with_facts(row, record.found, record.stated) | {"warnings": record.warnings}
        )
        for table, batches in record.tables.items():
            pieces[table] += [({"run_id": record.run_id}, rows) for rows in batches]

    parquet.retire(connection, layout, parquet.files_of(connection, layout, list(stored)))
    delete_runs(connection, list(stored))
    replace_rows(connection, run_rows)
    for table, table_pieces in pieces.items():
        insert(connection, table, table_pieces)
    for table in sorted(pieces.keys() & _SUMS_OF):
        add_sums(connection, _SUMS_OF[table], [record.run_id for record in records])
    move_into_place(
        (file.path, layout.parquet(file.table, record.run_id, file.path.name))
        for record in records
        for file in record.bulk
    )


def add_sums(connection: Connection, table: str, run_ids: list[str]) -> None:
    query = (SQL_FOLDER / "summaries" / f"{table}.sql").read_text(encoding="utf-8")
    connection.execute(f"insert into store.{table} by name\n{query}", [run_ids])


def _new_row(record: RunRecord, versions: Versions, names: Names) -> Row:
    version = versions.number(record.experiment, record.spec)
    return {
        "run_id": record.run_id,
        "experiment": record.experiment,
        "version": version,
        "name": names.claim(record.experiment, version, record.name),
        "made_by": record.made_by,
        "added_at": time.time_ns(),
        "tracker_version": VERSION,
    }
