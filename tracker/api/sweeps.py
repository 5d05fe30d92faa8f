"""Launching runs."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tracker.api.base import WarehouseBase

if TYPE_CHECKING:
    import pandas as pd

    from tracker.results import Table


class SweepsMethods(WarehouseBase):
    def sweep(
        self,
        spec: str | Path,
        *,
        dry_run: bool = False,
        only: str | Iterable[str] = (),
        again: bool = False,
        prefect: bool = False,
    ) -> pd.DataFrame:
        """Run the spec's points that have not finished yet, and return a row for each point.

        A run that fails raises nothing: its `status` and `problem` say so. With `dry_run`, the
        rows hold the commands, and nothing is run or written.
        """
        return self._sweep(spec, dry_run, only, again, prefect).frame()

    def _sweep(
        self, spec: str | Path, dry_run: bool, only: str | Iterable[str], again: bool, prefect: bool
    ) -> Table:
        from tracker.sweeps.plan import plan_sweep, preview
        from tracker.sweeps.points import load_sweep

        sweep = load_sweep(Path(spec).expanduser())
        patterns = [only] if isinstance(only, str) else list(only)
        if dry_run:
            return preview(plan_sweep(self._folder, sweep, patterns, again))
        if prefect:
            from tracker.flows.sweeps import run_as_flow

            return run_as_flow(self._store(), sweep, patterns, again)
        from tracker.sweeps.runner import run_sweep

        return run_sweep(self._store(), sweep, patterns, again)
