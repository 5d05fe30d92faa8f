"""Fitting a spec to a measured pipeline run."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tracker.api.base import WarehouseBase

if TYPE_CHECKING:
    from tracker.planning.calibrate import Calibration


class CalibrationMethods(WarehouseBase):
    def calibrate(
        self, ref: str, output: str | Path, *, steps: str | int | Iterable[int] | None = None
    ) -> Calibration:
        """Write a spec that `simulate` and `plan` read, fitted to a measured pipeline run.

        `steps` is numbers, or text such as "2-10"; left out, it is all but the first. Outlying
        steps are never used. The result has `path`, `steps`, `measured_s`, `replay_s`,
        `replay_error` and `unobserved`, and prints as the command's report.
        """
        from tracker.planning.calibrate import calibrate

        return calibrate(self._store(), ref, Path(output).expanduser(), steps)
