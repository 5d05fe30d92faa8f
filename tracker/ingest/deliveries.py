"""Files that are known to belong to a run, as a sweep's and a journal's are. All are kept."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tracker.ingest.files import FoundFile, shown
from tracker.ingest.options import IngestOptions
from tracker.ingest.parts import Part
from tracker.ingest.staging import StagedFile, StagingArea, in_batches, stage_here
from tracker.ingest.summary import IngestSummary, report
from tracker.ingest.workbench import Workbench, is_artifact
from tracker.records import RunRecord
from tracker.store import Store, kept
from tracker.store.connections import fetch_column, fetch_rows


@dataclass
class Delivery:
    # The run to make, or to bring up to date. One that was deleted stays deleted.
    record: RunRecord
    # By their names within the run. They join its earlier files, and replace those of equal name.
    files: Mapping[str, Path] = field(default_factory=dict)
    timezone: str | None = None
    # For files that are passing copies: where each really came from, such as host:path.
    origins: Mapping[Path, str] = field(default_factory=dict)


def deliver(store: Store, deliveries: Sequence[Delivery]) -> IngestSummary:
    """Each run is built afresh from all of its files, and all are stored in one transaction."""
    with store.staging() as folder:
        area = StagingArea(folder, store.settings())
        staged = _stage(deliveries, area)
        bench = Workbench(store, area, staged.values())
        with store.deciding():
            run_ids = [delivery.record.run_id for delivery in deliveries]
            earlier, deleted = _history(store, run_ids)
            records = [
                _build(bench, delivery, staged, earlier.get(delivery.record.run_id, []))
                for delivery in deliveries
                if delivery.record.run_id not in deleted
            ]
            bench.save(records)

    summary = IngestSummary()
    for record in records:
        (summary.updated if record.run_id in earlier else summary.added).append(record.name)
        sources = record.rows("sources")
        summary.failed |= {s["path"]: s["message"] for s in sources if s["status"] == "failed"}
    report(records, summary.failed)
    return summary


def _stage(deliveries: Sequence[Delivery], area: StagingArea) -> dict[Path, StagedFile]:
    files = {
        location: (name, _unread(location, delivery))
        for delivery in deliveries
        for name, location in delivery.files.items()
    }
    to_read = [file for name, file in files.values() if not is_artifact(name)]
    staged = {location: file for location, (_, file) in files.items()}
    staged |= {file.file.location: file for file in stage_here(in_batches(to_read), area)}
    for location, file in staged.items():
        if file.sha256 is None:
            copy = kept.make_copy(location, area.folder)
            file.sha256, file.bytes, file.copy = copy.sha256, copy.bytes, copy.location
            file.modified_ns, file.readings = location.stat().st_mtime_ns, []
    return staged


def _unread(location: Path, delivery: Delivery) -> StagedFile:
    path_shown = delivery.origins.get(location) or shown(location)
    return StagedFile(FoundFile(path_shown, location), location.stat().st_size)


def _history(store: Store, run_ids: list[str]) -> tuple[dict[str, list[Part]], set[str]]:
    """The files of the runs that are stored already, and which runs were deleted."""
    if not store.exists():
        return {}, set()
    with store.reading() as connection:
        runs = fetch_column(
            connection, "select run_id from store.runs where run_id = any(?)", [run_ids]
        )
        sources = fetch_rows(connection, "from store.sources where run_id = any(?)", [run_ids])
        deleted = fetch_column(connection, "select distinct deleted_run_id from store.deletions")
    parts: dict[str, list[Part]] = defaultdict(list, {run_id: [] for run_id in runs})
    for row in sources:
        parts[row["run_id"]].append(Part.of_source(row))
    return parts, set(deleted)


def _build(
    bench: Workbench, delivery: Delivery, staged: Mapping[Path, StagedFile], earlier: list[Part]
) -> RunRecord:
    parts = [part for part in earlier if part.name not in delivery.files]
    for name, location in delivery.files.items():
        file = staged[location]
        parts += [replace(part, name=name) for part in file.parts() or [file.as_kept_part()]]
    timezone = delivery.timezone or (earlier[0].options.get("timezone") if earlier else None)
    options = IngestOptions(delivery.record.experiment, timezone=timezone)
    # The caller may deliver the same record again, so its tables are not added to.
    record = replace(
        delivery.record,
        found=replace(delivery.record.found),
        tables={table: list(rows) for table, rows in delivery.record.tables.items()},
        bulk=list(delivery.record.bulk),
        warnings=list(delivery.record.warnings),
    )
    return bench.build(record, parts, options)
