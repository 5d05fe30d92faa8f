"""Building stored runs again from the kept copies of their files."""

import itertools
from collections.abc import Sequence

from tracker.errors import TrackerError
from tracker.ingest.commit import Commit
from tracker.ingest.options import IngestOptions
from tracker.ingest.parts import Part
from tracker.ingest.staging import StagingArea
from tracker.ingest.summary import IngestSummary, report
from tracker.ingest.workbench import Workbench
from tracker.progress import progress
from tracker.records import Row, RunRecord
from tracker.store import Store
from tracker.store.refs import resolve_all

# Bounds the memory that rebuilding a whole warehouse takes.
RUNS_PER_TRANSACTION = 500

_SOURCES = """
select sources.*, runs.name as run, runs.made_by
from store.sources join store.runs using (run_id)
where $1 is null or run_id = any($1)
order by runs.added_at, run_id
"""


def reingest(store: Store, refs: Sequence[str]) -> IngestSummary:
    """A run whose files can no longer be read stays as it is."""
    store.require()
    summary = IngestSummary()
    with store.deciding():
        sources = store.rows(_SOURCES, [resolve_all(store, refs) if refs else None])
        runs = [list(rows) for _, rows in itertools.groupby(sources, lambda row: row["run_id"])]
        for start in range(0, len(runs), RUNS_PER_TRANSACTION):
            summary += _rebuild(store, runs[start : start + RUNS_PER_TRANSACTION])
        if not refs:
            summary += _retry_failures(store)
    return summary


def _rebuild(store: Store, runs: list[list[Row]]) -> IngestSummary:
    summary, records = IngestSummary(), []
    with store.staging() as folder:
        bench = Workbench(store, StagingArea(folder, store.settings()))
        for sources in progress(runs, "Reading runs again"):
            first, parts = sources[0], list(map(Part.of_source, sources))
            if unreadable := _unreadable(bench, parts):
                summary.failed |= unreadable
                continue
            record = RunRecord(first["experiment"], first["run"], first["made_by"], first["run_id"])
            options = IngestOptions(first["experiment"], **parts[0].options)
            records.append(bench.build(record, parts, options))
        bench.save(records)
    summary.updated = [record.name for record in records]
    report(records, summary.failed)
    return summary


def _unreadable(bench: Workbench, parts: list[Part]) -> dict[str, str]:
    causes = {}
    for part in parts:
        try:
            staged = bench.read(part) if part.outline else None
        except TrackerError as error:
            causes[part.path] = f"{error} Its run stays as it was."
            continue
        if staged and part.index >= len(staged.outlines):
            cause = staged.failure or "No reader knows it now. Check settings.toml."
            causes[part.path] = f"{cause} Its run stays as it was."
    return causes


def _retry_failures(store: Store) -> IngestSummary:
    """A mended reader may now read them. Those that it cannot have been reported before."""
    summary = IngestSummary()
    failures = store.rows(
        "select experiment, list(sources) as files from store.sources "
        "where run_id is null and sha256 is not null group by experiment, options"
    )
    for batch in failures:
        parts = list(map(Part.of_source, batch["files"]))
        options = IngestOptions(batch["experiment"], **parts[0].options)
        with store.staging() as folder:
            bench = Workbench(store, StagingArea(folder, store.settings()))
            if mended := [file for file in map(bench.read, parts) if file.outlines]:
                summary += Commit(bench, options, mended).run(news=[])
    return summary
