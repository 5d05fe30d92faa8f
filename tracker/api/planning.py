"""Planning and simulating pipeline schedules."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker.api.base import WarehouseBase

if TYPE_CHECKING:
    import pandas as pd

    from tracker.planning.jobs import Job


class PlanningMethods(WarehouseBase):
    def plan(
        self,
        spec: str | Path,
        *,
        seed: int | Iterable[int] | None = None,
        set: Mapping[str, Any] | None = None,
        prefect: bool = False,
        dask: str | None = None,
    ) -> pd.DataFrame:
        """Search for a placement and routes, or for the best order, and store them as runs.

        `set` changes keys of the spec, as in `{"pipeline.memory": 2}`. Every point of the spec's
        `[matrix]` is planned with every seed. Returns the new runs, quickest first.
        """
        from tracker.planning.experiments import plan_jobs

        seeds = list(seed) if isinstance(seed, Iterable) else [] if seed is None else [seed]
        return self._run_grid(plan_jobs(Path(spec), set or {}, seeds), prefect, dask)

    def simulate(
        self,
        source: str | Path,
        *,
        set: Mapping[str, Any] | None = None,
        prefect: bool = False,
        dask: str | None = None,
    ) -> pd.DataFrame:
        """Time a spec file's fixed order, or a stored schedule in a world that `set` changes.

        Returns the new runs, quickest first.
        """
        from tracker.planning.experiments import simulation_jobs

        return self._run_grid(simulation_jobs(self._store(), source, set or {}), prefect, dask)

    def export_schedule(self, ref: str, output: str | Path) -> Path:
        """Write an order as PyTorch's schedule file (.csv), or routes as SkipPipe's (.json)."""
        from tracker.exports.schedule import export_schedule

        return export_schedule(self._store(), ref, Path(output))

    def _run_grid(self, jobs: list[Job], prefect: bool, dask: str | None) -> pd.DataFrame:
        from tracker.planning.comparison import comparison
        from tracker.planning.experiments import run_grid

        store = self._store()
        if prefect or dask:
            from tracker.flows.planning import run_planning

            return comparison(store, run_planning(store, jobs, dask)).frame()
        return comparison(store, run_grid(store, jobs)).frame()
