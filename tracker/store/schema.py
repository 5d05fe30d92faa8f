"""Creating and upgrading the private database, always through Alembic."""

from __future__ import annotations

import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tracker.errors import TrackerError
from tracker.sharing import make_folder
from tracker.store.connections import Connection, fetch_column, open_for_writing, writable
from tracker.store.durable import move_into_place
from tracker.store.layout import WarehousePaths
from tracker.version import VERSION

if TYPE_CHECKING:
    from alembic.config import Config

log = logging.getLogger(__name__)

MIGRATIONS = Path(__file__).parent.parent / "migrations"


def revisions() -> list[str]:
    """From the files' names, since importing Alembic takes longer than most commands."""
    return sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/[0-9]*.py"))


def is_current(connection: Connection, layout: WarehousePaths) -> bool:
    """Whether the database has the latest format. One from a later release is refused."""
    (revision,) = fetch_column(connection, "select version_num from store.alembic_version")
    known = revisions()
    if revision not in known:
        raise TrackerError(
            f"The warehouse {layout.root} has format {revision}, which is newer than Tracker "
            f"{VERSION} reads (up to {known[-1]}). Upgrade the training-tracker package."
        )
    return bool(revision == known[-1])


@contextmanager
def open_current(layout: WarehousePaths) -> Iterator[Connection]:
    """The private database, made or upgraded if need be. The write lock must be held."""
    if layout.database.exists():
        _take_over_log(layout)
        with open_for_writing(layout.database) as connection:
            if is_current(connection, layout):
                yield connection
                return
    elif layout.link.exists():
        # Starting afresh would publish an empty warehouse over the only copy of the runs.
        raise TrackerError(
            f"{layout.database} is missing. Restore it from a backup, or copy "
            f"{layout.link.resolve()} to that name and make it writable."
        )
    _migrate(layout)
    with open_for_writing(layout.database) as connection:
        yield connection


@contextmanager
def alembic_config(database: Path) -> Iterator[Config]:
    from alembic.config import Config

    from tracker.store.dialect import engine_for

    with writable(database) as place, engine_for(place).begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        yield config


def _take_over_log(layout: WarehousePaths) -> None:
    """DuckDB makes its log under the umask, so a colleague's killed write leaves one read-only."""
    for left in layout.root.glob(f"{layout.database.name}.wal*"):
        if not os.access(left, os.W_OK):
            draft = make_folder(layout.staging) / f"{uuid.uuid4().hex}.wal"
            move_into_place([(Path(shutil.copyfile(left, draft)), left)])


def _migrate(layout: WarehousePaths) -> None:
    """Works on a copy, so that a failure or a crash leaves the old database."""
    from alembic import command

    workshop = layout.staging / "migration"
    shutil.rmtree(workshop, ignore_errors=True)
    make_folder(workshop)
    draft = workshop / layout.database.name
    is_upgrade = layout.database.exists()
    if is_upgrade:
        backup = layout.backups / f"before-{revisions()[-1]}.duckdb"
        move_into_place([(Path(shutil.copyfile(layout.database, draft)), backup)])
        shutil.copyfile(backup, draft)
        log.info("Upgrading the warehouse. Its database is backed up as %s.", backup)
    try:
        with alembic_config(draft) as config:
            command.upgrade(config, "head")
    except Exception as error:
        shutil.rmtree(workshop)
        raise TrackerError(
            f"The warehouse {layout.root} could not be {'upgraded' if is_upgrade else 'created'} "
            f"and is unchanged: {error}. Check the free space, and report this if it persists."
        ) from error
    move_into_place([(draft, layout.database)])
    shutil.rmtree(workshop)
