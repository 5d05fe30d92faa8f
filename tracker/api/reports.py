"""Questions and their answers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tracker.api.base import WarehouseBase
from tracker.store.connections import Parameters
from tracker.store.queries import querying

if TYPE_CHECKING:
    import pandas as pd


class ReportsMethods(WarehouseBase):
    def sql(self, query: str, parameters: Parameters = None) -> pd.DataFrame:
        """Run a read-only query. Values go in `parameters`, for each `?` or `$name`."""
        with querying(self._store(), query) as connection:
            return connection.execute(query, parameters).df()
