"""What all tables share, and the column types that DuckDB needs spelled out."""

from datetime import datetime
from typing import Annotated, Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

# A plain int or float would become a 32-bit column.
Int = Annotated[int, Field(sa_type=sa.BigInteger)]
MaybeInt = Annotated[int | None, Field(sa_type=sa.BigInteger)]
Real = Annotated[float, Field(sa_type=sa.Double)]
MaybeReal = Annotated[float | None, Field(sa_type=sa.Double)]
Moment = Annotated[datetime, Field(sa_type=sa.DateTime(timezone=True))]
MaybeMoment = Annotated[datetime | None, Field(sa_type=sa.DateTime(timezone=True))]
Json = Annotated[Any, Field(sa_type=sa.JSON, nullable=False)]
MaybeJson = Annotated[Any, Field(sa_type=sa.JSON, nullable=True)]


class Table(SQLModel, registry=registry(metadata=sa.MetaData(schema="store"))):
    """A table names its key in `__mapper_args__`, which tells SQLAlchemy and builds no index."""


class SeriesTable(Table):
    """The newest rows of a long table. The rest are in Parquet segments with the same columns."""

    __mapper_args__: ClassVar = {"primary_key": ["series_id"]}

    series_id: Int


class RunTable(Table):
    """Rows that belong to a run. They are replaced, merged and deleted with it."""

    __mapper_args__: ClassVar = {"primary_key": ["run_id"]}

    run_id: str
