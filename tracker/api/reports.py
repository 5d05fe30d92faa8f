"""Questions and their answers."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from tracker.api.base import WarehouseBase
from tracker.errors import UsageError
from tracker.reports.report import Report
from tracker.store.connections import Parameters
from tracker.store.queries import querying
from tracker.store.refs import resolve_all, resolve_runs

if TYPE_CHECKING:
    import pandas as pd


class ReportsMethods(WarehouseBase):
    def sql(self, query: str, parameters: Parameters = None) -> pd.DataFrame:
        """Run a read-only query. Values go in `parameters`, for each `?` or `$name`."""
        with querying(self._store(), query) as connection:
            return connection.execute(query, parameters).df()

    def runs(self, *refs: str, experiment: str | None = None) -> pd.DataFrame:
        """These runs, or all, with the latest first."""
        from tracker.reports.listing import list_runs

        return list_runs(self._store(), refs, experiment).frame()

    def show(self, ref: str) -> pd.DataFrame:
        """A run's row with its findings, or the comparison of a version's runs."""
        return self._show(ref).table.frame()

    def compare(self, *refs: str) -> pd.DataFrame:
        """A row for each run: its results, differing parameters and changed operations."""
        return _warned(self._compare(*refs)).table.frame()

    def diff(self, before: str, after: str) -> pd.DataFrame:
        """A row for each key of the spec that changed, and for each result."""
        return self._diff(before, after).table.frame()

    def _show(self, ref: str) -> Report:
        from tracker.reports.description import describe_runs

        store = self._store()
        with store.reading() as connection:
            return describe_runs(connection, resolve_runs(store, ref))

    def _compare(self, *refs: str) -> Report:
        from tracker.reports.comparison import compare_runs

        store = self._store()
        if len(run_ids := resolve_all(store, refs)) < 2:
            raise UsageError(
                "Name at least two runs to compare, or an experiment that has several."
            )
        with store.reading() as connection:
            return compare_runs(connection, run_ids)

    def _diff(self, before: str, after: str) -> Report:
        from tracker.reports.differences import diff_runs

        store = self._store()
        with store.reading() as connection:
            return diff_runs(connection, resolve_runs(store, before), resolve_runs(store, after))


def _warned(report: Report) -> Report:
    for warning in report.warnings:
        logging.getLogger(__name__).warning("%s", warning)
    return report
