"""Telling a file that has grown from one that another job wrote over."""

import hashlib
from pathlib import Path

import duckdb

from tracker.bulk import exact_pattern
from tracker.ingest.parts import Part
from tracker.ingest.workbench import Workbench
from tracker.readers import Reading
from tracker.records import BulkFile, as_dicts
from tracker.store.instances import CONFIG
from tracker.store.kept import CHUNK_BYTES


def has_grown(old: Part, new: Part, location: Path, bench: Workbench) -> bool:
    """Whether the old file's records are the first of the new one's."""
    if new.bytes > old.bytes and starts_with(location, old.bytes, old.sha256):
        return True
    # A JSON document is written out whole each time, and a compressed file's bytes say nothing.
    before, after = bench.read(old).readings or [], bench.read(new).readings or []
    return len(before) <= len(after) and _continues(before, after)


def starts_with(path: Path, size: int, sha256: str) -> bool:
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while chunk := file.read(min(CHUNK_BYTES, size - file.tell())):
                digest.update(chunk)
    except OSError:
        return False
    return digest.hexdigest() == sha256


def _continues(before: list[Reading], after: list[Reading]) -> bool:
    has_records = any(old.bulk or any(map(len, old.tables.values())) for old in before)
    return has_records and all(
        (old.role, old.rank) == (new.role, new.rank)
        and _rows_continue(old, new)
        and all(_is_within(file, new.bulk) for file in old.bulk)
        for old, new in zip(before, after, strict=False)
    )


def _rows_continue(old: Reading, new: Reading) -> bool:
    """An old row may lack values that came later, as an epoch that had not ended does."""
    for table, rows in old.tables.items():
        known = [{k: v for k, v in row.items() if v is not None} for row in as_dicts(rows)]
        later = iter(as_dicts(new.tables.get(table, [])))
        # Compared as text, since NaN does not equal itself.
        if not all(
            any(repr(row) == repr({name: other.get(name) for name in row}) for other in later)
            for row in known
        ):
            return False
    return True


def _is_within(old: BulkFile, new: list[BulkFile]) -> bool:
    later = [exact_pattern(file.path) for file in new if file.table == old.table]
    columns = "name, start_ns" if old.table == "spans" else "operation, start_ns"
    rows = f"select {columns} from read_parquet(?, hive_partitioning = false)"
    with duckdb.connect(config=CONFIG) as connection:
        query = f"{rows} except all {rows} limit 1"
        return (
            bool(later)
            and not connection.execute(query, [exact_pattern(old.path), later]).fetchall()
        )
