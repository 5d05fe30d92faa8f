"""Users' own queries: read-only, with errors that suggest the nearest view or column."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from tracker.errors import TrackerError, did_you_mean, require_utf8
from tracker.store import Store
from tracker.store.connections import Connection, fetch_column

_UNKNOWN_VIEW = re.compile(r"Table (?:Function )?with name \"?([^\s\"]+)\"? does not exist")
_UNKNOWN_COLUMN = re.compile(
    r'Referenced column "?([^"]+?)"? (?:was )?not found|does not have a column named "([^"]+)"'
)
_WORD = re.compile(rb'"?(\w+|[()])')
_HIDDEN_COPY = re.compile(
    rb"\b(as|materialized) \( copy\b|\b(query|json_execute_serialized_sql) \("
)
_MAY_CHANGE_A_SETTING = re.compile(r"(?i)\b(set|reset|pragma)\b|(en|dis)able_")
_PUBLIC_COLUMNS = """
select table_name, column_name from duckdb_columns()
where database_name = current_database() and schema_name = 'main' and not internal
  and not starts_with(table_name, '_')
"""


@contextmanager
def querying(store: Store, query: str, *, isolated: bool = False) -> Iterator[Connection]:
    """A connection on which to run `query`, which has been checked to change nothing."""
    require_utf8(query)
    with store.reading(
        isolated=isolated or bool(_MAY_CHANGE_A_SETTING.search(query))
    ) as connection:
        try:
            _require_read_only(connection, query)
            yield connection
        except duckdb.Error as error:
            raise TrackerError(explain(connection, query, error)) from None
        except OverflowError as error:
            raise TrackerError(
                f"A value in the result is too large for Python ({error}). Cast it to VARCHAR."
            ) from None


def explain(connection: Connection, query: str, error: duckdb.Error) -> str:
    message = str(error)
    if unknown := _UNKNOWN_VIEW.search(message):
        views = sorted(set(fetch_column(connection, _PUBLIC_COLUMNS)))
        hint = did_you_mean(unknown[1], [*views, "spans_of"])
        return f"There is no view {unknown[1]!r}.{hint} The views are: {', '.join(views)}."
    if unknown := _UNKNOWN_COLUMN.search(message):
        return _unknown_column(connection, query, unknown[1] or unknown[2])
    if isinstance(error, duckdb.IOException) and ".parquet" in message:
        return f"{message}\nIf that file belongs to the warehouse, run `tracker check`."
    return message


def _unknown_column(connection: Connection, query: str, name: str) -> str:
    columns = connection.execute(_PUBLIC_COLUMNS).fetchall()
    words = set(re.findall(r"\w+", query.lower()))
    in_reach = [column for view, column in columns if view in words or f"{view}_of" in words]
    longer = [column for column in in_reach if column.startswith(f"{name.lower()}_")]
    message = f"There is no column {name!r} here."
    message += f" Did you mean {longer[0]!r}?" if longer else did_you_mean(name, in_reach)
    if elsewhere := [view for view, column in columns if column == name.lower()]:
        return f"{message} These views have one: {', '.join(elsewhere)}."
    return f'{message} `tracker sql "describe VIEW"` lists the columns of a view.'


def _require_read_only(connection: Connection, query: str) -> None:
    statements = connection.extract_statements(query)
    if not statements:
        raise TrackerError('The query is empty. Try: tracker sql "from runs"')
    for statement in statements:
        if not _only_reads(connection, statement) or _may_hide_a_copy(statement.query):
            raise TrackerError(
                "Queries are read-only. Change runs with `tracker edit` or `tracker delete`, save "
                "results with --output, and put views of your own in the warehouse's views/ folder."
            )


def _only_reads(connection: Connection, statement: duckdb.Statement) -> bool:
    kinds = duckdb.StatementType
    if statement.type == kinds.EXPLAIN:
        # EXPLAIN ANALYZE runs what it explains.
        explained = re.sub(r"(?is)^\s*explain\s+(analy[sz]e\s+)?", "", statement.query)
        inner = connection.extract_statements(explained) if explained != statement.query else []
        return bool(inner) and all(_only_reads(connection, part) for part in inner)
    if statement.type == kinds.MULTI:
        # DuckDB turns whatever holds a PIVOT into several statements.
        return bool(re.match(r"(?i)(\s|\(|--.*\n)*(select|from|with|pivot)\b", statement.query))
    return statement.type in (kinds.SELECT, kinds.SET, kinds.VARIABLE_SET)


def _may_hide_a_copy(statement: str) -> bool:
    """A SELECT can write a file: through COPY in a WITH clause, or SQL that it builds and runs."""
    text = statement.encode()
    tokens = [
        token for token in duckdb.tokenize(statement) if token[1] != duckdb.token_type.comment
    ]
    words = [_WORD.match(text, start) for start, _ in tokens]
    outline = b" ".join(word[1].lower() if word else b"?" for word in words)
    return bool(_HIDDEN_COPY.search(outline))
