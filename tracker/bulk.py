"""The columns of the Parquet files that hold bulk rows, and a way to write one."""

from __future__ import annotations

import uuid
from pathlib import Path
from typing import Literal

from tracker.records import BulkFile, Rows

COLUMNS: dict[str, dict[str, str]] = {
    "spans": {
        "rank": "int32",
        "lane": "string",
        "name": "string",
        "kind": "string",  # compute, communication, copy, io, wait or other
        "is_work": "bool",  # device work, which utilisation counts
        "start_ns": "int64",  # on the rank's own clock
        "duration_ns": "int64",
        "args": "string",  # a JSON object
        # A pipeline's spans also say what they are for. A transfer has the phase of what it carries.
        "phase": "string",  # forward, loss, backward, weight, sync or optimizer
        "microbatch": "int32",
        "step": "int32",  # only where the source numbers its steps
    },
    "io_calls": {
        "host": "string",
        "pid": "int64",
        "operation": "string",
        "path": "string",
        "bytes": "int64",
        "latency_ns": "int64",
        "start_ns": "int64",
    },
}


def write_bulk(table: Literal["spans", "io_calls"], rows: Rows, folder: Path) -> BulkFile:
    """Write rows to a new file in `folder`. Columns that they lack are NULL."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema(COLUMNS[table].items())
    if isinstance(rows, list):
        complete = pa.Table.from_pylist(rows, schema)
    else:
        complete = pa.concat_tables([schema.empty_table(), rows], promote_options="permissive")
    path = folder / f"{uuid.uuid4().hex}.parquet"
    pq.write_table(complete.cast(schema), path, compression="zstd")
    return BulkFile(table, path)
