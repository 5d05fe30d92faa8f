"""Lightning's `metrics.csv`, and any other table with a step or epoch column."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from tracker.readers.delimited import MISSING, DelimitedTable, TableRow, find_header, read_table
from tracker.readers.logs.documents import NOT_A_LOG
from tracker.readers.logs.metric_records import RecordLog, has_counter, roles_of
from tracker.readers.reading import Reader, Reading
from tracker.readers.source import SourceFile

# Tables that Tracker itself writes about runs. They are no runs.
EXPORTS = ({"instance", "time_per_epoch"}, {"run_id", "experiment", "version"})
LONGEST_NAME = 200
CUT_NUMBER = re.compile(r"-|-?[\d.]*\d(\.|e[-+]?)")


def is_header(keys: list[str]) -> bool:
    named = [key for key in keys if key]
    # Source code and prose can hold ", step," too.
    is_plain = all(len(key) < LONGEST_NAME and not set(key) & set('={}"') for key in named)
    is_export = any(columns <= set(keys) for columns in EXPORTS)
    return len(named) > 1 and is_plain and has_counter(named) and not is_export


def recognises(source: SourceFile) -> bool:
    if NOT_A_LOG.search(source.path.name):
        return False
    head = source.head_text[:8192].lower()
    is_hinted = any(word in head for word in ("step", "epoch", "iter"))
    return is_hinted and "\0" not in head and _has_counted_rows(source)


def _has_counted_rows(source: SourceFile) -> bool:
    header = find_header(source, is_header)
    if header is None:
        return False
    below = source.head_text.splitlines()[header.line : header.line + 50]
    cells = (cell.strip(' "') for line in below for cell in line.split(header.separator))
    return (
        source.path.suffix.lower() in (".csv", ".tsv")
        or sum(map(str.isdigit, cells)) > len(below) / 2
    )


def read(source: SourceFile) -> list[Reading]:
    table = read_table(source, is_header)
    log = RecordLog("metric-csv", source)
    if table.ends_mid_line:
        log.warnings += _judge_last_row(table)
    names = _metric_names(table, source)
    columns = [
        (name, index, _cell_reader(table, index)) for index, name in enumerate(names) if name
    ]
    for row in table.rows:
        cells = ((name, value_of(row)) for name, index, value_of in columns if row.cells[index])
        log.add(row.line, {name: value for name, value in cells if value is not None})
    return log.readings()


def _judge_last_row(table: DelimitedTable) -> list[str]:
    """A writer that was stopped leaves no last line end, but neither do many editors."""
    *earlier, last = table.rows
    cell, lengths = last.cells[-1], [len(row.cells[-1]) for row in earlier if row.cells[-1]]
    is_stump = bool(cell) and len(cell) + 3 < min(lengths, default=0) and table.is_number(cell)
    if last.width < len(table.columns) or is_stump or CUT_NUMBER.fullmatch(cell):
        table.rows.pop()
        return [f"Line {last.line} is cut off, so it was left out."]
    if cell and (not lengths or len(cell) < max(lengths)):
        return [f"Line {last.line} has no line end. If it was cut off, {cell!r} lacks digits."]
    return []


def _metric_names(table: DelimitedTable, source: SourceFile) -> list[str]:
    # TensorBoard's download button gives one metric, named only by the file.
    if table.keys == ["wall_time", "step", "value"]:
        return [*table.columns[:2], source.path.stem.rpartition("-tag-")[2]]
    seen: dict[str, int] = {}
    names = []
    for name in table.columns:
        seen[name] = seen.get(name, 0) + 1
        is_index = name.startswith("Unnamed: ")
        names.append(
            "" if is_index else name if seen[name] == 1 or not name else f"{name}_{seen[name]}"
        )
    return names


def _cell_reader(table: DelimitedTable, index: int) -> Callable[[TableRow], Any]:
    """A column is of the kind of most of its first cells. A cell of another kind is an error."""
    filled = (row.cells[index] for row in table.rows if row.cells[index].casefold() not in MISSING)
    sample = [cell for cell, _ in zip(filled, range(20), strict=False)]
    if 2 * sum(map(table.is_number, sample)) >= len(sample):
        return partial(table.number, column=index)
    if sample and all(cell.endswith("%") for cell in sample):
        return partial(table.number, column=index, with_unit=True)
    is_time = roles_of(tuple(table.columns)).get("time") == table.columns[index]
    if is_time and any(mark in sample[0] for mark in "/-. "):
        return partial(table.moment, column=index)
    return partial(table.text, column=index)


READER = Reader("metric-csv", recognises, read, priority=-20)
