"""A run's timeline, as a file for a trace viewer."""

from collections.abc import Iterable
from pathlib import Path

from tracker.api.base import WarehouseBase


class TracesMethods(WarehouseBase):
    def export_trace(
        self,
        ref: str,
        output: str | Path,
        *,
        label: str | None = None,
        ranks: str | int | Iterable[int] | None = None,
        steps: str | int | Iterable[int] | None = None,
        align: bool = True,
    ) -> Path:
        """Write a run as one Chrome trace, gzipped if the name ends in .gz.

        Each rank is named `<label> node <rank>`; the label defaults to the run's name. `ranks` and
        `steps` are numbers, or text such as "0,4-7". Without `align`, clocks stay as recorded.
        """
        from tracker.exports.trace import export_trace
        from tracker.store.refs import resolve_run

        store = self._store()
        return export_trace(
            store, resolve_run(store, ref), Path(output), label, ranks, steps, align
        )
