"""Ingesting from the sources that a tracker.toml lists."""

from __future__ import annotations

import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tracker.api.base import WarehouseBase

if TYPE_CHECKING:
    from tracker.collection.config import Source
    from tracker.ingest.files import FoundFile
    from tracker.ingest.summary import IngestSummary
    from tracker.store import Store


class CollectionMethods(WarehouseBase):
    def collect(self, config: str | Path = "tracker.toml") -> IngestSummary:
        """Read every source once, then fire the alerts.

        A source or an alert that fails is in the summary's `failed`; the rest go on.
        """
        from tracker.alerts.firing import fire_alerts
        from tracker.alerts.queries import Look
        from tracker.collection.config import load_config
        from tracker.collection.passes import collect
        from tracker.ingest.summary import IngestSummary

        loaded, look = load_config(config), Look(time.time())
        store, total = self._store(), IngestSummary()
        for source in loaded.sources:
            ingest = partial(_ingest, store, source)
            total += collect(store, source, ingest, wait=True) or IngestSummary()
        return total + IngestSummary(failed=fire_alerts(store, loaded, look))

    def serve(self, config: str | Path = "tracker.toml", port: int | None = None) -> None:
        """Collect each source on its schedule until a signal comes. Call it from the main thread.

        It uses the Prefect server in `PREFECT_API_URL`, else starts one on `port` and prints
        the address of its UI.
        """
        from tracker.collection.config import load_config

        loaded = load_config(config)
        from tracker.flows.collection import serve

        serve(self._store(), loaded, port, lambda url: print(f"Prefect UI: {url}", flush=True))


def _ingest(store: Store, source: Source, files: list[FoundFile]) -> IngestSummary:
    if source.prefect or source.dask:
        from tracker.flows.ingestion import run_ingestion

        return run_ingestion(store, files, source.options(), source.dask, scheduled=True)
    from tracker.ingest.pipeline import ingest

    return ingest(store, files, source.options(), scheduled=True)
