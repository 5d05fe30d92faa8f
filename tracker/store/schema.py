"""Creating and upgrading the private database, always through Alembic."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tracker.errors import TrackerError
from tracker.store.connections import Connection, fetch_column, open_for_writing, writable
from tracker.store.drafts import database_draft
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
    """The private database, made or upgraded if need be. The write lock must be held.

    After an error or a crash it is as it was, not even upgraded.
    """
    if layout.link.exists() and not layout.database.exists():
        # Starting afresh would publish an empty warehouse over the only copy of the runs.
        raise TrackerError(
            f"{layout.database} is missing. Restore it from a backup, or copy "
            f"{layout.link.resolve()} to that name and make it writable."
        )
    with database_draft(layout) as draft:
        if draft.exists():
            with _checkpointed(draft) as connection:
                if is_current(connection, layout):
                    yield connection
                    return
        _migrate(layout, draft)
        with _checkpointed(draft) as connection:
            yield connection


@contextmanager
def alembic_config(database: Path) -> Iterator[Config]:
    from alembic.config import Config

    from tracker.store.dialect import engine_for

    with writable(database) as place, engine_for(place).begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        yield config


@contextmanager
def _checkpointed(database: Path) -> Iterator[Connection]:
    with open_for_writing(database) as connection:
        yield connection
        # Closing does this too, but keeps quiet about a full disk.
        connection.execute("checkpoint")


def _migrate(layout: WarehousePaths, draft: Path) -> None:
    from alembic import command

    if is_upgrade := draft.exists():
        backup = layout.backups / f"before-{revisions()[-1]}.duckdb"
        move_into_place([(Path(shutil.copyfile(draft, draft.with_name(backup.name))), backup)])
        log.info("Upgrading the warehouse. Its database is backed up as %s.", backup)
    try:
        with alembic_config(draft) as config:
            command.upgrade(config, "head")
    except Exception as error:
        raise TrackerError(
            f"The warehouse {layout.root} could not be {'upgraded' if is_upgrade else 'created'} "
            f"and is unchanged: {error}. Check the free space, and report this if it persists."
        ) from error
