"""Turning staged files into one transaction."""

import json
import logging
from dataclasses import replace

import duckdb

from tracker.ingest import history
from tracker.ingest.deletions import Deletions
from tracker.ingest.growth import has_grown
from tracker.ingest.lineage import Lineage
from tracker.ingest.options import READING_OPTIONS, IngestOptions
from tracker.ingest.reconcile import Outcome, Reconciler
from tracker.ingest.staging import StagedFile
from tracker.ingest.summary import IngestSummary, report
from tracker.ingest.twins import warn_of_twins
from tracker.ingest.workbench import Workbench, source_row
from tracker.progress import progress
from tracker.provenance import author
from tracker.records import RunRecord
from tracker.store import edits
from tracker.store.connections import Connection, fetch_column
from tracker.store.inserts import insert

log = logging.getLogger(__name__)

UNKNOWN = (
    "It is empty or in no format that Tracker reads. For a log of your own, describe its lines "
    "under [[log_formats]] in the warehouse's settings.toml."
)
# What absurd values in a file can cause, unlike a fault of the machine's.
_VALUE_FAULTS = (ArithmeticError, ValueError, duckdb.DataError, duckdb.InvalidInputException)


class Commit:
    """One command's files on their way in. Make and run it within `store.deciding()`."""

    def __init__(self, bench: Workbench, options: IngestOptions, files: list[StagedFile]) -> None:
        self._bench, self._options, self._files = bench, options, files
        self._locations = {file.file.path: file.file.location for file in files}
        self._built: dict[Outcome, RunRecord] = {}
        self._failed = {
            file.file.path: file.failure or UNKNOWN
            for file in files
            if file.failure or (file.file.named and not file.outlines)
        }

    def run(self, news: list[StagedFile], *, scheduled: bool = False) -> IngestSummary:
        """`news` are the files that are not as last seen."""
        store, experiment = self._bench.store, self._options.experiment
        outcomes = self._reconcile()
        if scheduled:
            outcomes = Deletions(store, experiment, self._locations).left_out_of(outcomes)
        outcomes = [each for each in progress(outcomes, "Analysing runs") if self._build(each)]
        amended = [each for each in outcomes if self._has_new_options(each) or each.vacated()]
        records = list(self._built.values())
        warn_of_twins([record for each, record in self._built.items() if _is_only_logs(each)])

        has_named_failure = any(f.file.named and f.file.path in self._failed for f in self._files)
        if records or amended or news or has_named_failure or not store.exists():
            with self._bench.saving(records) as connection:
                for outcome in amended:
                    self._amend(connection, outcome)
                self._record_failures(connection)
                history.remember(connection, store, experiment, news)
        report(records, self._failed)
        return self._summary(outcomes)

    def _reconcile(self) -> list[Outcome]:
        bench, name = self._bench, self._options.run
        parts = [part for file in self._files for part in file.parts()]
        stored = history.related_runs(bench.store, self._options.experiment, parts, name)
        lineage = Lineage(
            parts, stored, lambda old, new: has_grown(old, new, self._locations[new.path], bench)
        )
        reconciler = Reconciler(parts, lineage)
        return reconciler.as_one_run(name) if name else reconciler.by_content()

    def _build(self, outcome: Outcome) -> bool:
        """Builds the run if its files or their meaning have changed. False if that fails."""
        new = self._new_options(outcome)
        if outcome.is_repeat or not (outcome.changed or new.given().keys() & READING_OPTIONS):
            return True
        record = RunRecord(new.experiment, outcome.name, "ingest", stated=new.facts())
        if outcome.stored:
            record.run_id = outcome.stored.run_id
        else:
            record.stated.author = author()
        options = replace(self._options, **outcome.earlier_options | new.given())
        try:
            self._built[outcome] = self._bench.build(record, outcome.parts(), options)
        except _VALUE_FAULTS as error:
            log.debug("Building %s failed", outcome.name, exc_info=True)
            cause = (
                f"Its run, {outcome.name}, holds values that cannot be worked with "
                f"({error!s:.200}). Check its times. If the files are sound, please report this."
            )
            self._failed |= {part.path: cause for part in outcome.changed or outcome.parts()}
        return outcome in self._built

    def _new_options(self, outcome: Outcome) -> IngestOptions:
        return self._options.changed_from(outcome.earlier_options)

    def _has_new_options(self, outcome: Outcome) -> bool:
        return bool(outcome.stored and self._new_options(outcome).given())

    def _amend(self, connection: Connection, outcome: Outcome) -> None:
        """A stored run takes new options, and follows its files where they have moved."""
        assert outcome.stored
        run_id, new = outcome.stored.run_id, self._new_options(outcome)
        is_renamed = new.run and outcome.name != outcome.stored.name
        edits.edit_runs(
            connection, [run_id], new.facts(), name=outcome.name if is_renamed else None
        )
        connection.execute(
            "update store.sources set options = ?::json where run_id = ?",
            [json.dumps(outcome.earlier_options | new.given()), run_id],
        )
        for old_path, new_path in outcome.vacated().items():
            query = "update store.sources set path = ? where run_id = ? and path = ?"
            connection.execute(query, [new_path, run_id, old_path])

    def _record_failures(self, connection: Connection) -> None:
        """A file's latest failure replaces its earlier ones, and success clears them."""
        earlier = fetch_column(
            connection,
            "delete from store.sources where run_id is null and experiment = ? and path = any(?) "
            "returning sha256",
            [self._options.experiment, list(self._locations)],
        )
        parts = [file.as_kept_part() for file in self._files if file.file.path in self._failed]
        rows = [source_row(part, self._options, None, self._failed[part.path]) for part in parts]
        insert(connection, "sources", [({}, rows)])
        self._bench.keep({part.sha256 for part in parts})
        self._bench.release(earlier)

    def _summary(self, outcomes: list[Outcome]) -> IngestSummary:
        summary, used = IngestSummary(failed=self._failed), set(self._failed)
        for outcome in outcomes:
            used.update([part.path for part in outcome.parts()], outcome.moved.values())
            if outcome in self._built and not outcome.stored:
                summary.added.append(self._built[outcome].name)
            elif outcome in self._built or self._has_new_options(outcome):
                summary.updated.append(outcome.name)
            else:
                summary.unchanged.append(outcome.name)
        summary.skipped = [path for path in self._locations if path not in used]
        return summary


def _is_only_logs(outcome: Outcome) -> bool:
    return {part.role for part in outcome.parts()} - {"context"} == {"log"}
