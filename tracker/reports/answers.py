"""From the names that users give to the reports of `show`, `compare` and `diff`."""

import logging
from typing import Any

from tracker.errors import UsageError
from tracker.reports.comparison import compare_runs
from tracker.reports.description import describe_runs
from tracker.reports.differences import diff_runs
from tracker.store import Store
from tracker.store.refs import resolve_all, resolve_runs

log = logging.getLogger(__name__)


def show(store: Store, ref: str, as_frame: bool) -> Any:
    with store.reading() as connection:
        report = describe_runs(connection, resolve_runs(store, ref))
    return report.table.frame() if as_frame else report


def compare(store: Store, refs: tuple[str, ...], as_frame: bool) -> Any:
    if len(run_ids := resolve_all(store, refs)) < 2:
        raise UsageError("Name at least two runs to compare, or an experiment that has several.")
    with store.reading() as connection:
        report = compare_runs(connection, run_ids)
    if not as_frame:
        return report
    # A DataFrame has no place for them.
    for warning in report.warnings:
        log.warning("%s", warning)
    return report.table.frame()


def diff(store: Store, before: str, after: str, as_frame: bool) -> Any:
    with store.reading() as connection:
        report = diff_runs(connection, resolve_runs(store, before), resolve_runs(store, after))
    return report.table.frame() if as_frame else report
