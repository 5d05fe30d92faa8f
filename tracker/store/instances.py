"""In-memory DuckDB instances to attach snapshots to. Starting one takes longer than most queries,
so one that nobody has changed waits for the next reader."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    # Otherwise a misspelt view's name could find one of our Python variables.
    "python_enable_replacements": False,
}

_idle: list[duckdb.DuckDBPyConnection] = []


def new_instance() -> duckdb.DuckDBPyConnection:
    spill = Path(tempfile.gettempdir()) / f"tracker-{uuid.uuid4().hex}"
    return duckdb.connect(config=CONFIG | {"temp_directory": str(spill)})


@contextmanager
def borrowed_instance() -> Iterator[duckdb.DuckDBPyConnection]:
    """The borrower leaves its settings alone and detaches what it attached."""
    try:
        instance = _idle.pop()
    except IndexError:
        instance = new_instance()
    try:
        yield instance
    except BaseException:
        instance.close()
        raise
    _close_idle()
    _idle.append(instance)


def _close_idle() -> None:
    with suppress(IndexError):
        while True:
            _idle.pop().close()


# A child would inherit an instance without its threads.
os.register_at_fork(before=_close_idle)
