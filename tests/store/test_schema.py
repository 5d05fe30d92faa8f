import shutil

import duckdb
import pytest
from alembic import command

from tests.samples import epoch_log
from tracker import TrackerError
from tracker.store import schema
from tracker.store.tables import metadata

SECOND_MIGRATION = """
import sqlalchemy as sa
from alembic import op
revision, down_revision = "9000", "{previous}"
def upgrade():
    op.add_column("runs", sa.Column("colour", sa.String()), schema="store")
    {then}
"""


@pytest.fixture
def add_migration(tmp_path, monkeypatch):
    def add(then="pass"):
        folder = shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations")
        text = SECOND_MIGRATION.format(previous=schema.revisions()[-1], then=then)
        (folder / "versions/9000_colour.py").write_text(text)
        monkeypatch.setattr(schema, "MIGRATIONS", folder)

    return add


def test_models_and_migrations_agree(tmp_path):
    with schema.alembic_config(tmp_path / "fresh.duckdb") as config:
        config.attributes["metadata"] = metadata
        command.upgrade(config, "head")
        command.check(config)

        config.attributes["connection"].exec_driver_sql("alter table store.runs drop column note")
        with pytest.raises(Exception, match="note"):
            command.check(config)


def test_an_upgrade_backs_up_first_and_keeps_the_runs(
    warehouse, store, ask, tmp_path, add_migration
):
    warehouse.ingest(epoch_log(tmp_path / "a.txt"))
    before = store.layout.database.read_bytes()
    add_migration()

    assert ask("select name, colour from store.runs") == [("a", None)]
    assert (store.layout.backups / "before-9000.duckdb").read_bytes() == before


def test_a_failed_upgrade_leaves_the_old_warehouse(warehouse, store, tmp_path, add_migration):
    warehouse.ingest(epoch_log(tmp_path / "a.txt"))
    before = store.layout.database.read_bytes()
    add_migration("1 / 0")

    with pytest.raises(TrackerError, match="could not be upgraded and is unchanged"):
        warehouse.sql("from runs")

    assert store.layout.database.read_bytes() == before
    with duckdb.connect(store.layout.link, read_only=True) as client:
        assert client.execute("select run from runs").fetchall() == [("a",)]


def test_a_newer_warehouse_is_refused(cli, store, tmp_path, add_migration, monkeypatch):
    ours = schema.MIGRATIONS
    add_migration()
    store.republish()
    monkeypatch.setattr(schema, "MIGRATIONS", ours)

    for result in cli("sql", "from runs"), cli("ingest", epoch_log(tmp_path / "a.txt")):
        assert result.exit_code == 1
        assert "Upgrade the training-tracker package" in result.stderr
