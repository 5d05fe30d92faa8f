"""What training logs said, as files for other programs."""

from pathlib import Path

from tracker.api.base import WarehouseBase


class LogsMethods(WarehouseBase):
    def export_epoch_csv(self, *refs: str, output: str | Path) -> list[Path]:
        """Write epoch_times.csv and total_times.csv for these runs, or all, into a folder."""
        from tracker.exports.epoch_csv import export_epoch_csv

        return export_epoch_csv(self._store(), refs, Path(output))
