"""Launching runs."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tracker.api.base import WarehouseBase


class SweepsMethods(WarehouseBase):
    def sweep(
        self,
        spec: str | Path,
        *,
        dry_run: bool = False,
        only: str | Iterable[str] = (),
        again: bool = False,
        prefect: bool = False,
        as_frame: bool = True,
    ) -> Any:
        """Run the spec's points that have not finished yet, and return a row for each point.

        A run that fails raises nothing: its `status` and `problem` say so. With `dry_run`, the
        rows hold the commands, and nothing is run or written. They are a DataFrame, or a `Table`
        if not `as_frame`.
        """
        from tracker.sweeps.plan import plan_sweep, preview
        from tracker.sweeps.points import load_sweep

        sweep = load_sweep(Path(spec).expanduser())
        patterns = [only] if isinstance(only, str) else list(only)
        if dry_run:
            table = preview(plan_sweep(self._folder, sweep, patterns, again))
        elif prefect:
            from tracker.flows.sweeps import run_as_flow

            table = run_as_flow(self._store(), sweep, patterns, again)
        else:
            from tracker.sweeps.runner import run_sweep

            table = run_sweep(self._store(), sweep, patterns, again)
        return table.frame() if as_frame else table
