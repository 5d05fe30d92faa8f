"""Turning staged files into one transaction."""

import json
import logging
from collections import defaultdict
from dataclasses import replace

from tracker.ingest import history
from tracker.ingest.growth import has_grown
from tracker.ingest.options import READING_OPTIONS, IngestOptions
from tracker.ingest.reconcile import Outcome, Reconciler
from tracker.ingest.staging import StagedFile, StagingArea
from tracker.ingest.summary import IngestSummary
from tracker.ingest.workbench import Workbench, source_row, sources_of
from tracker.progress import progress
from tracker.provenance import author
from tracker.records import RunRecord
from tracker.results import first_few
from tracker.store import Store, edits
from tracker.store.connections import Connection, fetch_column
from tracker.store.inserts import insert

log = logging.getLogger(__name__)

WARNINGS_SHOWN = 20
UNKNOWN = (
    "It is empty or in no format that Tracker reads. For a log of your own, describe its lines "
    "under [[log_formats]] in the warehouse's settings.toml."
)


def commit(
    store: Store,
    area: StagingArea,
    options: IngestOptions,
    files: list[StagedFile],
    news: list[StagedFile],
    deleted: set[str],
) -> IngestSummary:
    """`news` are the files that are not as last seen. Paths in `deleted` are left out."""
    bench = Workbench(store, area, files)
    outcomes = _outcomes(bench, options, [f for f in files if f.file.path not in deleted])
    rebuilt = {o: _record(bench, o, options) for o in progress(outcomes, "Analysing runs")}
    records = [record for record in rebuilt.values() if record]
    amended = [o for o in outcomes if not rebuilt[o] and _needs_amending(o, options)]

    summary = IngestSummary()
    for file in files:
        if file.failure or (file.file.named and not file.outlines):
            summary.failed[file.file.path] = file.failure or UNKNOWN
    changed_paths = {file.file.path for file in news} | {f.file.path for f in files if f.file.named}
    if records or amended or news or summary.failed.keys() & changed_paths or not store.exists():
        with bench.saving(records) as connection:
            for outcome in amended:
                _amend(connection, outcome, options)
            _record_failures(connection, bench, options, files, summary.failed)
            history.remember(
                connection, store, options.experiment, list(map(history.seen_row, news))
            )
            _forget_deletions(connection, options.experiment, records)

    used = summary.failed.keys() | {p.path for o in outcomes for p in o.parts()}
    used |= {path for outcome in outcomes for path in outcome.moved.values()}
    summary.skipped = [file.file.path for file in files if file.file.path not in used]
    for outcome in outcomes:
        if record := rebuilt[outcome]:
            (summary.updated if outcome.stored else summary.added).append(record.name)
        elif outcome.stored and options.changed_from(outcome.stored.options).given():
            summary.updated.append(outcome.name)
        else:
            summary.unchanged.append(outcome.name)
    report(records, summary.failed)
    return summary


def report(records: list[RunRecord], failed: dict[str, str]) -> None:
    subjects: dict[str, dict[str, None]] = defaultdict(dict)
    for record in records:
        for warning in record.warnings:
            subjects[warning][record.name] = None
        for source in sources_of(record):
            if source["message"] and source["path"] not in failed:
                subjects[source["message"]][source["path"]] = None
    warnings = [f"{first_few(list(names), 3)}: {text}" for text, names in subjects.items()]
    for warning in warnings[:WARNINGS_SHOWN]:
        log.warning("%s", warning)
    if more := warnings[WARNINGS_SHOWN:]:
        log.warning("%d more warnings are in runs.warnings and sources.message.", len(more))
    for path, cause in failed.items():
        log.error("%s: %s", path, cause)


def _outcomes(bench: Workbench, options: IngestOptions, files: list[StagedFile]) -> list[Outcome]:
    parts = [part for file in files for part in file.parts()]
    locations = {file.file.path: file.file.location for file in files}
    reconciler = Reconciler(
        parts,
        history.related_runs(bench.store, options.experiment, parts, options.run),
        lambda old, new: has_grown(old, new, locations[new.path], bench),
    )
    return reconciler.as_one_run(options.run) if options.run else reconciler.by_content()


def _record(bench: Workbench, outcome: Outcome, options: IngestOptions) -> RunRecord | None:
    """The run built from its files, unless neither they nor their meaning have changed."""
    earlier = outcome.stored.options if outcome.stored else {}
    changed = options.changed_from(earlier)
    if outcome.is_repeat or not (outcome.changed or changed.given().keys() & READING_OPTIONS):
        return None
    record = RunRecord(options.experiment, outcome.name, "ingest", stated=changed.facts())
    if outcome.stored:
        record.run_id = outcome.stored.run_id
    else:
        record.stated.author = author()
    return bench.build(record, outcome.parts(), replace(options, **earlier | changed.given()))


def _needs_amending(outcome: Outcome, options: IngestOptions) -> bool:
    stored = outcome.stored
    return bool(stored and (outcome.vacated() or options.changed_from(stored.options).given()))


def _amend(connection: Connection, outcome: Outcome, options: IngestOptions) -> None:
    """A duplicate adds nothing, but takes new options."""
    assert outcome.stored
    run_id, changed = outcome.stored.run_id, options.changed_from(outcome.stored.options)
    name = outcome.name if changed.run and outcome.name != outcome.stored.name else None
    edits.edit_runs(connection, [run_id], changed.facts(), name=name)
    connection.execute(
        "update store.sources set options = ?::json where run_id = ?",
        [json.dumps(outcome.stored.options | changed.given()), run_id],
    )
    for old, new in outcome.vacated().items():
        query = "update store.sources set path = ? where run_id = ? and path = ?"
        connection.execute(query, [new, run_id, old])


def _record_failures(
    connection: Connection,
    bench: Workbench,
    options: IngestOptions,
    files: list[StagedFile],
    failed: dict[str, str],
) -> None:
    """A file's latest failure replaces its earlier ones, and success clears them."""
    earlier = fetch_column(
        connection,
        "delete from store.sources where run_id is null and experiment = ? "
        "and path in (select unnest(?::varchar[])) returning sha256",
        [options.experiment, [file.file.path for file in files]],
    )
    parts = [file.as_kept_part() for file in files if file.file.path in failed]
    rows = [source_row(part, part.file_name, None, failed[part.path], options) for part in parts]
    insert(connection, "sources", [({}, rows)])
    bench.keep({part.sha256 for part in parts})
    bench.release(earlier)


def _forget_deletions(connection: Connection, experiment: str, records: list[RunRecord]) -> None:
    """Whoever ingests a deleted run's files by hand wants them back."""
    connection.execute(
        "update store.deletions set path = null, sha256 = null, bytes = null "
        "where experiment = ? and path in "
        "(select path from store.sources where run_id in (select unnest(?::varchar[])))",
        [experiment, [record.run_id for record in records]],
    )
