"""Questions and their answers.

Each method returns a DataFrame. With `as_frame=False` it returns a `Table` or a `Report` of plain
Python values, and pandas is not imported.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, TextIO

from tracker.api.base import WarehouseBase
from tracker.store.connections import Parameters


class ReportsMethods(WarehouseBase):
    def sql(
        self,
        query: str,
        parameters: Parameters = None,
        *,
        output: str | Path | TextIO | None = None,
        format: str | None = None,
        limit: int | None = None,
        as_frame: bool = True,
    ) -> Any:
        """Run a read-only query, and return a DataFrame, or a `Table` if not `as_frame`.

        Values go in `parameters`, for each `?` or `$name`. `limit` keeps the first rows. With
        `output`, a path or an open text file, the rows are written as csv, json or parquet instead.
        """
        from tracker.exports.query import answer_query

        return answer_query(
            self._store(),
            query,
            parameters,
            output=output,
            output_format=format,
            limit=limit,
            as_frame=as_frame,
        )

    def runs(
        self, *refs: str, experiment: str | None = None, wide: bool = False, as_frame: bool = True
    ) -> Any:
        """List these runs, or all, latest first, as a DataFrame, or a `Table` if not `as_frame`.

        `wide` gives a column `params.NAME` for each parameter, and `metrics.NAME` for each
        metric's last value.
        """
        from tracker.reports.listing import list_runs

        table = list_runs(self._store(), refs, experiment, wide=wide)
        return table.frame() if as_frame else table

    def show(self, ref: str, *, as_frame: bool = True) -> Any:
        """A run's row with its findings, or the comparison of a version's runs.

        If not `as_frame`, it is a `Report` with all that the command prints.
        """
        from tracker.reports import answers

        return answers.show(self._store(), ref, as_frame)

    def compare(self, *refs: str, as_frame: bool = True) -> Any:
        """A row for each run: its results, metrics, differing parameters and changed operations.

        If not `as_frame`, it is a `Report` with all that the command prints.
        """
        from tracker.reports import answers

        return answers.compare(self._store(), refs, as_frame)

    def diff(self, before: str, after: str, *, as_frame: bool = True) -> Any:
        """A row for each key of the spec that changed, and for each result.

        If not `as_frame`, it is a `Report` with all that the command prints.
        """
        from tracker.reports import answers

        return answers.diff(self._store(), before, after, as_frame)
