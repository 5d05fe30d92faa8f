"""The warehouse's Parquet files, and the generated views that read them."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from tracker.bulk import COLUMNS, exact_pattern
from tracker.store.connections import Connection, fetch_column
from tracker.store.durable import move_into_place
from tracker.store.layout import Layout
from tracker.store.literals import literal

# A file's row in the database decides whether it counts, and gives its run, rank and clock.
# The join says the same thing twice so that DuckDB opens no other run's files: it can prune them
# by run_id while planning, and by path while running. Left to judge sizes by the empty first
# file, it would build its hash tables from these rows.
_ROWS = """
select listed.run_id, listed.experiment, listed.version, listed.run, listed.offset_ns, {columns}
from read_parquet(
  {files}, filename = true, hive_partitioning = false, explicit_cardinality = 100000{options}
) as stored
join (
  select files.*, runs.experiment, runs.version, runs.name as run,
    concat_ws('/', {folder}, run_id, file_name) as path
  from store.bulk_files as files join store.runs using (run_id)
) as listed
  on listed.run_id = parse_filename(parse_dirpath(stored.filename))
  and listed.path = stored.filename
where listed.table_name = '{table}'
"""

# A pattern that matches too little raises nothing by itself.
_NONE_MISSING = """
and (
  select coalesce(bool_and(error('A Parquet file is missing. Run: tracker check')), true)
  from store.bulk_files
  where run_id = wanted_id and table_name = '{table}'
    and file_name not in (select parse_filename(file) from glob({pattern}))
)
"""


def define_row_macros(connection: Connection, layout: Layout) -> None:
    """`store.<table>_rows_of(run_id)` lists one folder, however many runs there are."""
    for table in COLUMNS:
        _write_empty_file(connection, layout, table)
        pattern = (
            f"{literal(exact_pattern(layout.root / table))} || '/' || wanted_id || '/*.parquet'"
        )
        files = f"[{literal(exact_pattern(layout.empty_parquet(table)))}, {pattern}]"
        connection.execute(
            f"create or replace macro store.{table}_rows_of(wanted_id) as table"
            + _select_rows(layout, table, files, ", allow_empty = true")
            + "and listed.run_id = wanted_id"
            + _NONE_MISSING.format(table=table, pattern=pattern)
        )


def define_row_views(connection: Connection, layout: Layout) -> None:
    """`store.<table>_rows` names every file, so an open snapshot never sees a later write."""
    for table in COLUMNS:
        query = "select run_id || '/' || file_name from store.bulk_files where table_name = ?"
        names = [layout.empty_parquet(table).name, *fetch_column(connection, query, [table])]
        folder = literal(exact_pattern(layout.root / table) + "/")
        # One string loads far quicker than a list of many, and each client loads it on opening.
        listing = f"string_split({literal(' '.join(names))}, ' ')"
        files = f"list_transform({listing}, lambda name: {folder} || name)"
        connection.execute(
            f"create or replace view store.{table}_rows as" + _select_rows(layout, table, files)
        )


def files_of(connection: Connection, layout: Layout, run_ids: list[str] | None = None) -> set[Path]:
    """The Parquet files of these runs, or of all."""
    rows = connection.execute(
        "select table_name, run_id, file_name from store.bulk_files "
        "where $1 is null or run_id in (select unnest($1::varchar[]))",
        [run_ids],
    ).fetchall()
    return {layout.parquet(*row) for row in rows}


def retire(connection: Connection, layout: Layout, paths: Iterable[Path]) -> None:
    """One missing file breaks `spans` in every open snapshot, so a replaced one stays a day."""
    relative = [str(path.relative_to(layout.root)) for path in paths]
    connection.execute(
        "insert into store.retired_files select unnest(?::varchar[]), now()", [relative]
    )


def expired(connection: Connection, layout: Layout) -> list[Path]:
    """Forget the files that were retired over a day ago, and return them."""
    query = (
        "delete from store.retired_files where retired_at < now() - interval 1 day returning path"
    )
    return [layout.root / path for path in fetch_column(connection, query)]


def remove(paths: Iterable[Path]) -> None:
    """Remove files, and the folders that this leaves empty."""
    for path in paths:
        path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            path.parent.rmdir()


def _select_rows(layout: Layout, table: str, files: str, options: str = "") -> str:
    columns = ", ".join(
        "coalesce(stored.rank, listed.rank::integer) as rank"
        if name == "rank"
        else f'stored."{name}"'
        for name in COLUMNS[table]
    )
    folder = literal(layout.root / table)
    return _ROWS.format(folder=folder, columns=columns, files=files, options=options, table=table)


def _write_empty_file(connection: Connection, layout: Layout, table: str) -> None:
    columns = ", ".join(f'null::{kind} as "{name}"' for name, kind in COLUMNS[table].items())
    draft = layout.staging / "empty.parquet"
    draft.parent.mkdir(exist_ok=True)
    connection.execute(f"copy (select {columns} limit 0) to {literal(draft)} (format parquet)")
    move_into_place([(draft, layout.empty_parquet(table))])
