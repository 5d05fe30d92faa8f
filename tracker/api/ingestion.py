"""Files in, and the same files out again."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker.api.base import WarehouseBase

if TYPE_CHECKING:
    from tracker.ingest.summary import IngestSummary

log = logging.getLogger(__name__)


class IngestionMethods(WarehouseBase):
    def ingest(
        self,
        *paths: str | Path | Iterable[str | Path],
        experiment: str = "default",
        run: str | None = None,
        into: str | None = None,
        params: Mapping[str, Any] | None = None,
        timezone: str | None = None,
        instance: str | None = None,
        instance_count: int | None = None,
        spot: bool | None = None,
        cluster: str | None = None,
        started_at: str | datetime | None = None,
        name_pattern: str | None = None,
        prefect: bool = False,
        dask: str | None = None,
    ) -> IngestSummary:
        """Read files, folders, `host:path`s and other warehouses into runs.

        A bad file raises nothing: the rest are kept, and the summary's `failed` gives its cause.
        """
        from tracker.ingest.options import IngestOptions
        from tracker.ingest.paths import ingest_paths, warehouse_at
        from tracker.ingest.pipeline import ingest

        options = IngestOptions(
            experiment=experiment,
            run=run,
            into=into,
            params=dict(params or {}),
            timezone=timezone,
            instance=instance,
            instance_count=instance_count,
            spot=spot,
            cluster=cluster,
            started_at=started_at,
            name_pattern=name_pattern,
        )
        given = [p for each in paths for p in ([each] if isinstance(each, str | Path) else each)]
        if options != IngestOptions() and any(warehouse_at(Path(path)) for path in given):
            log.warning("Options do not apply to a warehouse's runs. Use `tracker edit` on them.")
        store = self._store()
        if prefect or dask:
            from tracker.flows.ingestion import run_ingestion

            return ingest_paths(
                store, given, lambda files: run_ingestion(store, files, options, dask)
            )
        return ingest_paths(store, given, lambda files: ingest(store, files, options))

    def reingest(self, *refs: str) -> IngestSummary:
        """Read these runs, or all, again from their kept files. Ids, tags and hardware stay."""
        from tracker.ingest.rebuilding import reingest

        return reingest(self._store(), refs)

    def merge(self, *refs: str) -> str:
        """Join runs that are one job. The first keeps its id and name, and that id is returned."""
        from tracker.ingest.rebuilding import merge

        return merge(self._store(), refs)

    def export_files(self, ref: str, output: str | Path) -> list[Path]:
        """Write a run's sources and artifacts into a folder, byte for byte as they came."""
        from tracker.exports.files import export_files

        return export_files(self._store(), ref, Path(output))
