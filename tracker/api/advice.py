"""Estimating layouts, and advising on the next run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker.api.base import WarehouseBase

if TYPE_CHECKING:
    import pandas as pd


class AdviceMethods(WarehouseBase):
    def estimate(
        self,
        source: str | Path,
        *,
        set: Mapping[str, Any] | None = None,
        history: str | Iterable[str] = (),
    ) -> pd.DataFrame:
        """Estimate the step time, memory and cost of each layout in a table, a spec or a run.

        `set` changes keys, as in `{"tp": [2, 4]}`. `history` names the runs to learn from, in
        place of all. Returns a row for each layout, in order, and stores nothing.
        """
        from tracker.advice.estimate import estimate

        return estimate(self._store(), source, set or {}, history).frame()

    def advise(
        self,
        source: str | Path,
        *,
        set: Mapping[str, Any] | None = None,
        history: str | Iterable[str] = (),
    ) -> pd.DataFrame:
        """Search the clusters and layouts for a spec, a Hugging Face config.json or a run.

        Stores the best as simulated runs, and returns their rows of `advice`, fastest first.
        """
        from tracker.advice.advise import advise

        return advise(self._store(), source, set or {}, history).frame()
