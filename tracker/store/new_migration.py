"""For maintainers: `python -m tracker.store.new_migration "Message."` drafts the next migration."""

import sys
import tempfile
from pathlib import Path

from alembic import command

from tracker.store import schema
from tracker.store.tables import metadata


def draft_migration(message: str) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        schema.alembic_config(Path(folder) / "draft.duckdb") as config,
    ):
        config.attributes["metadata"] = metadata
        command.upgrade(config, "head")
        number = f"{len(schema.revisions()) + 1:04}"
        command.revision(config, message, autogenerate=True, rev_id=number)


if __name__ == "__main__":
    draft_migration(sys.argv[1])
