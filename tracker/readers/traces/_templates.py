"""Convert a large piece by parsing and classifying each of its templates, not each event.

A template is an event without its times, id and arguments. Most traces repeat a few thousand.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from threading import BoundedSemaphore

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tracker.bulk import COLUMNS, new_file
from tracker.readers.traces import event_sql
from tracker.readers.traces._scan import LIFTED_ID, NONE, Scan, scanned
from tracker.readers.traces.engine import cursor
from tracker.readers.traces.pieces import Piece

ROW_GROUP_ROWS = 122_880
# A piece in flight takes about three times its size in memory.
_TURNS = BoundedSemaphore(min(os.cpu_count() or 1, 4))

_TIMES = ("start_ns", "duration_ns")

# Lifted arguments are closed by whatever a rule has added to their stand-in.
_TEMPLATES = f"""
select
    *,
    if(args = '{{{{}}}}', '}}}}', ',' || args[2:]) as closing,
    coalesce(link = '{LIFTED_ID}', false)::tinyint as has_lifted_link,
    '' as no_text
from ({{spans}})
"""


def convert(piece: Piece, expressions: Mapping[str, str]) -> Path | None:
    """The piece's span file, or None if it has to be parsed event by event."""
    with _TURNS:
        if (found := scanned(piece)) is None:
            return None
        if (templates := _classified(found, piece.path.parent, expressions)) is None:
            return None
        path = new_file(piece.path.parent)
        pq.write_table(
            _spans(found, templates),
            path,
            row_group_size=ROW_GROUP_ROWS,
            compression="zstd",
            compression_level=1,
            use_dictionary=[name for name in COLUMNS["spans"] if name not in _TIMES],
            column_encoding=dict.fromkeys(_TIMES, "DELTA_BINARY_PACKED"),
            write_statistics=[name for name in COLUMNS["spans"] if name != "args"],
            store_schema=False,
        )
        return path


def _classified(found: Scan, scratch: Path, expressions: Mapping[str, str]) -> pa.Table | None:
    """A row of a span file for each template."""
    piece = Piece(new_file(scratch, ".json"), has_commas=True)
    query = _TEMPLATES.format(spans=event_sql.spans_of_piece(piece, expressions))
    try:
        piece.path.write_bytes(b"[" + found.templates.tobytes().rstrip(b", ") + b"]")
        with cursor() as connection:
            rows = connection.sql(query).to_arrow_table()
    except duckdb.InvalidInputException:
        return None
    finally:
        piece.path.unlink(missing_ok=True)
    return rows if len(rows) == len(found.templates_at) else None


def _spans(found: Scan, templates: pa.Table) -> pa.Table:
    numbers = _array(found.template)
    columns = {"args": _args(found, templates), "link": _links(found, templates)}
    for name in COLUMNS["spans"].keys() - columns.keys():
        column = templates[name].combine_chunks()
        is_text = pa.types.is_string(column.type)
        columns[name] = (column.dictionary_encode() if is_text else column).take(numbers)
    # A template's time is 0 where it was lifted, and NULL where the event should have none.
    for name in _TIMES:
        columns[name] = pc.add(columns[name], _array(getattr(found, name)))
    return pa.table({name: columns[name] for name in COLUMNS["spans"]})


def _args(found: Scan, templates: pa.Table) -> pa.Array:
    buffers = [None, pa.py_buffer(found.args_at), pa.py_buffer(found.args)]
    lifted = pa.Array.from_buffers(pa.string(), len(found.template), buffers)
    endings = pa.concat_arrays([*templates["args"].chunks, *templates["closing"].chunks])
    chosen = found.template + len(templates) * (np.diff(found.args_at) > 0)
    return pc.binary_join_element_wise(
        lifted, endings.take(_array(chosen)), templates["no_text"][0]
    )


def _links(found: Scan, templates: pa.Table) -> pa.Array:
    is_wanted = np.from_dlpack(templates["has_lifted_link"].combine_chunks())
    rows = np.flatnonzero(is_wanted[found.template] & (found.id != NONE))
    links = pa.concat_arrays([*templates["link"].chunks, _array(found.id[rows]).cast(pa.string())])
    chosen = found.template.copy()
    chosen[rows] = np.arange(len(templates), len(links))
    return links.take(_array(chosen))


def _array(values: np.ndarray) -> pa.Array:
    """`pa.array` would import pandas."""
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])
