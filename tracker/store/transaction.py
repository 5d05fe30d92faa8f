"""One write to a warehouse: lock, commit, publish."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
from filelock import FileLock

from tracker.errors import TrackerError
from tracker.store import blank, parquet, prices, schema, snapshots, views
from tracker.store.connections import Connection, fetch_column
from tracker.store.durable import flush
from tracker.store.inserts import insert
from tracker.store.layout import Layout
from tracker.store.snapshots import Publication


def lock(layout: Layout, purpose: str) -> FileLock:
    """The system releases it when its holder dies, so a crash leaves nothing to clear."""
    layout.lock(purpose).parent.mkdir(parents=True, exist_ok=True)
    return FileLock(layout.lock(purpose), is_singleton=True)


@contextmanager
def transaction(layout: Layout) -> Iterator[Connection]:
    """The write lock must be held."""
    try:
        if not (layout.database.exists() or layout.link.exists()):
            _create(layout)
        with schema.open_current(layout) as connection:
            _bring_up_to_date(connection, layout)
            connection.begin()
            files_before = _files_digest(connection)
            yield connection
            if _files_digest(connection) != files_before:
                parquet.list_files(connection, layout)
            expired = parquet.expired(connection, layout)
            layout.unpublished.touch()
            flush(layout.root)
            connection.commit()
            connection.execute("checkpoint")
        snapshots.publish(layout)
    except (duckdb.OperationalError, duckdb.FatalException) as error:
        raise TrackerError(
            f"Could not write to the warehouse {layout.root}: {str(error).rstrip('.!')}. Each run "
            "is whole or absent. Check the free space and that no client has private.duckdb open, "
            "then repeat the command. `tracker check` looks for damage."
        ) from error
    layout.unpublished.unlink()
    parquet.remove(expired)


@contextmanager
def private_copy(layout: Layout) -> Iterator[Path]:
    """A snapshot for one reader of a folder that cannot be written to, as a mounted backup."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Layout(Path(folder))
        shutil.copyfile(layout.link if layout.link.exists() else layout.database, copy.database)
        with schema.open_current(copy) as connection:
            parquet.define_readers(connection, layout)
            if Publication.stored(connection).edition != Publication.due(layout).edition:
                views.rebuild_views(connection)
            parquet.list_files(connection, layout)
        yield copy.database


def _create(layout: Layout) -> None:
    if not blank.copy_from_cache(layout):
        with schema.open_current(layout) as connection:
            _bring_up_to_date(connection, layout)
            # Whichever folder it is copied to must point the views at itself.
            connection.execute("update store.publication set root = ''; checkpoint")
        blank.copy_to_cache(layout)


def _bring_up_to_date(connection: Connection, layout: Layout) -> None:
    """Views hold absolute paths, so they are made again when the folder has moved."""
    stored, due = Publication.stored(connection), Publication.due(layout)
    if stored == due:
        return
    # With no row, work that a crash cuts short is done again from the start.
    connection.execute("delete from store.publication")
    parquet.write_empty_files(connection, layout)
    parquet.define_readers(connection, layout)
    if stored.edition != due.edition:
        connection.begin()
        prices.load_catalogue(connection)
        connection.commit()
        views.rebuild_views(connection)
    parquet.list_files(connection, layout)
    insert(connection, "publication", [({}, [due._asdict()])])


def _files_digest(connection: Connection) -> list[int]:
    return fetch_column(connection, "select sum(hash(run_id, file_name)) from store.bulk_files")
