"""What SQLAlchemy and Alembic need in order to manage a DuckDB 2 database."""

from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic.ddl.impl import DefaultImpl
from duckdb_engine import Dialect
from sqlalchemy.engine.default import DefaultDialect

from tracker.store.instances import CONFIG

_TYPES: dict[str, sa.types.TypeEngine[Any]] = {
    "BIGINT": sa.BigInteger(),
    "BOOLEAN": sa.Boolean(),
    "DATE": sa.Date(),
    "DOUBLE": sa.Double(),
    "JSON": sa.JSON(),
    "TIMESTAMP WITH TIME ZONE": sa.DateTime(timezone=True),
    "VARCHAR": sa.String(),
}


class ReflectingDialect(Dialect):
    """duckdb-engine reflects through PostgreSQL's catalogue, which DuckDB only half imitates."""

    supports_statement_cache = False
    supports_comments = False

    get_multi_columns = DefaultDialect.get_multi_columns  # type: ignore[assignment]

    def get_schema_names(self, connection: Any, **_: Any) -> Any:
        query = "select schema_name from duckdb_schemas() where database_name = current_database()"
        return list(connection.exec_driver_sql(query).scalars())

    def get_columns(self, connection: Any, table_name: str, schema: Any = None, **_: Any) -> Any:
        columns = connection.exec_driver_sql(
            "select column_name, data_type, is_nullable from duckdb_columns() "
            "where schema_name = ? and table_name = ? order by column_index",
            (schema or "main", table_name),
        )
        return [
            {"name": name, "type": _TYPES[kind], "nullable": nullable, "default": None}
            for name, kind, nullable in columns
        ]

    def _none_for_any_table(self, *_: Any, **asked: Any) -> Any:
        """Tracker's tables have no keys, indexes or constraints to reflect."""
        return [((asked["schema"], name), []) for name in asked["filter_names"] or []]

    get_multi_pk_constraint = get_multi_foreign_keys = get_multi_indexes = _none_for_any_table
    get_multi_unique_constraints = get_multi_check_constraints = _none_for_any_table
    get_multi_table_comment = get_multi_table_options = _none_for_any_table


class DuckDBMigrations(DefaultImpl):
    __dialect__ = "duckdb"
    transactional_ddl = True


def engine_for(path: Path) -> sa.Engine:
    sa.dialects.registry.register("duckdb.tracker", __name__, ReflectingDialect.__name__)
    return sa.create_engine(
        sa.URL.create("duckdb+tracker", database=str(path)),
        connect_args={"config": dict(CONFIG)},
        poolclass=sa.NullPool,
    )
