"""Alembic's entry point. `tracker.store.schema.alembic_config` supplies the connection."""

from typing import Any, Literal

from alembic import context


def _in_store(name: str | None, kind: str, _parents: Any) -> bool:
    return kind != "schema" or name == "store"


def _render(kind: str, item: Any, _context: Any) -> str | Literal[False]:
    """Keeps SQLModel's own string type out of migrations, which must outlive it."""
    return "sa.String()" if kind == "type" and type(item).__name__ == "AutoString" else False


connection = context.config.attributes["connection"]
connection.exec_driver_sql("create schema if not exists store")
context.configure(
    connection=connection,
    # Only comparing needs the models, and SQLModel is slow to import.
    target_metadata=context.config.attributes.get("metadata"),
    version_table_schema="store",
    version_table_pk=False,
    include_schemas=True,
    include_name=_in_store,
    render_item=_render,
)
with context.begin_transaction():
    context.run_migrations()
