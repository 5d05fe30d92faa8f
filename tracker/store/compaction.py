"""Joining a small run's span files, since opening a file takes longer than reading a small one."""

from collections import defaultdict
from pathlib import Path

from tracker.bulk import PARQUET_OPTIONS, exact_pattern, new_file
from tracker.records import BulkFile
from tracker.store.instances import borrowed_instance
from tracker.store.literals import literal

# Rewriting more would slow ingestion down.
SMALL_RUN_BYTES = 2**20

_ROWS_WITH_RANKS = """
select * replace (coalesce(rank, $ranks[file_index::bigint + 1]::integer) as rank)
from read_parquet($paths, hive_partitioning = false)
"""


def compacted(files: list[BulkFile], scratch: Path) -> list[BulkFile]:
    spans = [file for file in files if file.table == "spans"]
    if sum(file.path.stat().st_size for file in spans) > SMALL_RUN_BYTES:
        return files
    by_offset = defaultdict(list)
    for file in spans:
        by_offset[file.offset_ns].append(file)
    joined = [_joined(alike, scratch) for alike in by_offset.values()]
    return joined + [file for file in files if file.table != "spans"]


def _joined(files: list[BulkFile], scratch: Path) -> BulkFile:
    if len(files) == 1:
        return files[0]
    path = new_file(scratch)
    with borrowed_instance() as instance:
        instance.execute(
            f"copy ({_ROWS_WITH_RANKS}) to {literal(path)} ({PARQUET_OPTIONS})",
            {
                "paths": [exact_pattern(file.path) for file in files],
                "ranks": [file.rank or 0 for file in files],
            },
        )
    return BulkFile("spans", path, offset_ns=files[0].offset_ns)
