"""Ingesting from the sources that a tracker.toml lists."""

from __future__ import annotations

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
        """Read every source once. One that fails is in the summary's `failed`; the rest go on."""
        from tracker.collection.config import load_sources
        from tracker.collection.passes import collect
        from tracker.ingest.summary import IngestSummary

        sources, store, total = load_sources(config), self._store(), IngestSummary()
        for source in sources:
            ingest = partial(_ingest, store, source)
            total += collect(store, source, ingest, wait=True) or IngestSummary()
        return total

    def serve(self, config: str | Path = "tracker.toml", port: int | None = None) -> None:
        """Collect each source on its schedule until a signal comes. Call it from the main thread.

        It uses the Prefect server in `PREFECT_API_URL`, else starts one on `port` and prints
        the address of its UI.
        """
        from tracker.collection.config import load_sources

        sources = load_sources(config)
        from tracker.flows.collection import serve

        serve(self._store(), sources, port, lambda url: print(f"Prefect UI: {url}", flush=True))


def _ingest(store: Store, source: Source, files: list[FoundFile]) -> IngestSummary:
    if source.prefect or source.dask:
        from tracker.flows.ingestion import run_ingestion

        return run_ingestion(store, files, source.options(), source.dask, scheduled=True)
    from tracker.ingest.pipeline import ingest

    return ingest(store, files, source.options(), scheduled=True)
