"""A query's result as CSV, JSON or Parquet, without holding all of it in memory."""

from pathlib import Path
from typing import TextIO

from tracker.errors import UsageError
from tracker.exports.drafts import replacing
from tracker.results import Table, write_csv, write_json
from tracker.store import Store
from tracker.store.connections import describe
from tracker.store.queries import querying

FORMATS = ("csv", "json", "parquet")


def first_rows(store: Store, query: str, count: int) -> tuple[Table, bool]:
    """The first rows, and whether there are more."""
    with querying(store, query) as connection:
        columns, json_columns = describe(connection.execute(query))
        rows = connection.fetchmany(count + 1)
    return Table(columns, rows[:count], json_columns), len(rows) > count


def stream_query(store: Store, query: str, target: TextIO, output_format: str) -> None:
    if output_format == "parquet":
        raise UsageError("Parquet cannot be printed. Name a file with --output.")
    with querying(store, query) as connection:
        columns, json_columns = describe(connection.execute(query))
        rows = (row for batch in iter(lambda: connection.fetchmany(10_000), []) for row in batch)
        if output_format == "csv":
            write_csv(target, columns, rows)
        else:
            write_json(target, columns, rows, json_columns)


def save_query(store: Store, query: str, output: Path, output_format: str | None) -> None:
    """A query that fails leaves an earlier file of that name as it was."""
    output_format = output_format or output.suffix.lower().removeprefix(".")
    if output_format not in FORMATS:
        raise UsageError(
            f"Cannot tell what to write to {output}. End its name in .csv, .json or .parquet, "
            "or give one of those as --format."
        )
    with replacing(output) as draft:
        if output_format == "parquet":
            with querying(store, query) as connection:
                connection.sql(query).to_parquet(str(draft.absolute()), compression="zstd")
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                stream_query(store, query, file, output_format)
