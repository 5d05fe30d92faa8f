"""Turning one command's staged files into one transaction."""

import json
import logging
import shlex
from collections import defaultdict
from dataclasses import dataclass, field, replace

import duckdb

from tracker.errors import TrackerError
from tracker.ingest import reading, stored
from tracker.ingest.building import RunBuilder
from tracker.ingest.deletions import Deletions
from tracker.ingest.grouping import Group, group_files
from tracker.ingest.launches import gap_ns
from tracker.ingest.matching import match
from tracker.ingest.naming import run_name, told_apart
from tracker.ingest.options import READING_OPTIONS, IngestOptions
from tracker.ingest.run_files import RunFile
from tracker.ingest.staging import StagedFile
from tracker.ingest.stored import StoredRun
from tracker.ingest.summary import IngestSummary, report
from tracker.progress import progress
from tracker.provenance import author
from tracker.records import RunRecord
from tracker.store import edits
from tracker.store.connections import Connection, fetch_column
from tracker.store.inserts import insert
from tracker.store.refs import resolve_run

log = logging.getLogger(__name__)

UNKNOWN = (
    "It is empty or in no format that Tracker reads. For a log of your own, describe its lines "
    "under [[log_formats]] in the warehouse's settings.toml."
)
# What absurd values in a file can cause, unlike a fault of the machine's.
_VALUE_FAULTS = (ArithmeticError, ValueError, duckdb.DataError, duckdb.InvalidInputException)


@dataclass(eq=False)
class _Plan:
    """One run as it is to be."""

    group: Group
    # The stored runs that it is made of. The first lives on.
    runs: list[StoredRun] = field(default_factory=list)
    name: str | None = None
    record: RunRecord | None = None


class Commit:
    """Make and run it within `store.ingest_lock()`."""

    def __init__(
        self,
        builder: RunBuilder,
        options: IngestOptions,
        staged: list[StagedFile],
        *,
        scheduled: bool = False,
    ) -> None:
        self._builder, self._options, self._scheduled = builder, options, scheduled
        self._staged = {file.file.path: file for file in staged}
        self._failed = {
            path: file.failure or UNKNOWN
            for path, file in self._staged.items()
            if file.failure or (file.file.named and not (file.found or file.is_unchanged))
        }
        self._accounts = [file for file in staged if _is_accounting(file)]
        self._scheduler_news = [
            d.reading for f in self._accounts for d in f.found or [] if d.reading.first_ns
        ]
        # The paths that have a row in `sources` afterwards.
        self.stored_paths = {file.file.path for file in self._accounts}

    def run(self) -> IngestSummary:
        builder, options = self._builder, self._options
        usable = [
            f
            for f in self._staged.values()
            if (f.found or f.is_unchanged) and not _is_accounting(f)
        ]
        news = [
            RunFile(f.file.path, 0, f.copy, 0, each.metadata)
            for f in usable
            for each in f.found or []
            if f.copy
        ]
        paths = [file.file.path for file in usable]
        self._runs = stored.related_runs(
            builder.store, options.experiment, paths, news, options.run
        )
        target = resolve_run(builder.store, options.into) if options.into else None
        retimed = self._runs_with_new_records()
        self._runs = (
            stored.runs_by_id(builder.store, {target or "", *retimed} - self._runs.keys())
            | self._runs
        )
        held = [file for run in self._runs.values() for file in run.files]
        self._matches = match(usable, held, builder.area, builder.edition)
        self._restore_deleted_parts(usable)

        plans = self._as_the_user_said(target) if options.run or target else self._by_grouping()
        plans = [plan for plan in plans if not (self._scheduled and self._was_deleted(plan))]
        due = [plan for plan in plans if self._is_due(plan) or retimed & set(plan.group.run_ids)]
        _name_new_runs([plan for plan in due if not plan.runs])
        owners = {run.run_id: plan.group.files for plan in due for run in plan.runs}
        builder.load_scheduled(
            {str(id(p)): p.group.files for p in due if not p.runs}
            | {p.runs[0].run_id: p.group.files for p in due if p.runs}
            | dict.fromkeys(owners.keys() - {p.runs[0].run_id for p in due if p.runs}, ()),
            self._scheduler_news,
        )
        for plan in progress(due, "Analysing runs"):
            self._build(plan)
        plans = [plan for plan in plans if plan.record or plan.runs]
        self._write(plans)
        report([plan.record for plan in plans if plan.record], self._failed)
        _report_doubts(plans, options.experiment)
        return self._summary(plans)

    def _runs_with_new_records(self) -> set[str]:
        news = {(r.job_id or "", r.first_ns or 0): r for r in self._scheduler_news}
        known = stored.scheduler_records(self._builder.store, [job_id for job_id, _ in news])
        changed = {
            key[0]
            for key, r in news.items()
            if json.loads(known.get(key, "0")) != json.loads(reading.to_json(r))
        }
        return {run_id for _, run_id in stored.runs_of_jobs(self._builder.store, list(changed))}

    def _restore_deleted_parts(self, usable: list[StagedFile]) -> None:
        """By hand, a deleted run comes back also from a file whose other runs are stored."""
        self._deletions = (
            Deletions(self._builder.store, self._options.experiment)
            if any(f.found for f in usable)
            else None
        )
        for file in (each for each in usable if each.found and not self._scheduled):
            assert self._deletions
            own = self._matches.at_path[file.file.path]
            gone = {row["part"] for row in self._deletions.at(file.file.path)} - {
                f.index for f in own
            }
            back = (
                [f for f in file.run_files(self._builder.edition) if f.index in gone]
                if gone
                else []
            )
            own += back
            self._matches.files += back

    def _by_grouping(self) -> list[_Plan]:
        files = self._matches.files
        if any(file.is_new for file in files):
            fixed = {i for i, run in self._runs.items() if run.grouped_by in ("user", None)}
            in_zone = {self._options.in_zone(file): file for file in files + self._matches.copies}
            groups = group_files(in_zone, fixed)
            copies = set(self._matches.copies)
            for group in groups:
                group.files = [in_zone[file] for file in group.files if in_zone[file] not in copies]
                group.doubts = [in_zone[file] for file in group.doubts]
            groups = [group for group in groups if _has_news(group)]
        else:
            groups = []
        return self._with_the_rest(
            [_Plan(group, self._in_order(group.run_ids)) for group in groups]
        )

    def _as_the_user_said(self, target: str | None) -> list[_Plan]:
        """Put the files into one run. Stored runs that they cover go into it too."""
        name = self._options.run
        given = list(dict.fromkeys(file for own in self._matches.at_path.values() for file in own))
        schedules = [file for file in given if file.role == "schedule" and not file.run_id]
        plans = [
            _Plan(
                Group([file], "user"),
                name=f"{name}-{file.about.name or file.index + 1}" if schedules[1:] else name,
            )
            for file in schedules
        ]
        given = [file for file in given if file.role != "schedule"]
        of_run = defaultdict(list)
        for file in self._matches.files:
            of_run[file.run_id].append(file)
        chosen = set(given)
        holders = {file.run_id for file in given if file.run_id and file.role != "context"}
        covered = {
            i
            for i in holders
            if all(f in chosen or f.is_replaced or f.role == "context" for f in of_run[i])
        }
        named = [
            i
            for i, run in self._runs.items()
            if name and name in (run.name, run.options.get("run"))
        ]
        if (
            not target
            and not any(file.is_new for file in given)
            and holders
            and holders <= set(named)
        ):
            return self._with_the_rest(plans)
        target = target or next((i for i in named if i in holders), None)
        if not target and named and not _is_another_job(given, of_run[named[-1]]):
            target = named[-1]
        runs = self._in_order(covered - {target})
        runs[:0] = [self._runs[target]] if target else []
        run_ids = [run.run_id for run in runs]
        files = [file for run_id in run_ids for file in of_run[run_id]]
        paths = {file.path for file in files if file.role == "context"}
        # A file that another run holds is read afresh, so that the two share no rows.
        files += [
            replace(file, is_new=True, **({"reading": None, "saved": None} if file.run_id else {}))
            for file in {
                (f.path, f.index): f
                for f in given
                if f.run_id not in run_ids and f.path not in paths
            }.values()
        ]
        if any(file.role != "context" for file in files) or target:
            plans.append(_Plan(Group(files, "user", run_ids), runs, name))
        return self._with_the_rest(plans)

    def _with_the_rest(self, plans: list[_Plan]) -> list[_Plan]:
        """Add a plan for each other stored run, which may still take options or new records."""
        planned = {run.run_id for plan in plans for run in plan.runs}
        of_run = defaultdict(list)
        for file in self._matches.files:
            of_run[file.run_id].append(file)
        rest = [run for run_id, run in self._runs.items() if run_id not in planned]
        return plans + [
            _Plan(Group(of_run[run.run_id], run_ids=[run.run_id]), [run]) for run in rest
        ]

    def _in_order(self, run_ids: "set[str] | list[str]") -> list[StoredRun]:
        """A run that the user made or named outlives the others, and else the oldest."""
        if not hasattr(self, "_ages"):
            self._ages = {run_id: age for age, run_id in enumerate(self._runs)}
        runs = [self._runs[run_id] for run_id in run_ids]
        return sorted(
            runs,
            key=lambda r: (
                r.made_by == "ingest",
                r.grouped_by not in ("user", None),
                self._ages[r.run_id],
            ),
        )

    def _was_deleted(self, plan: _Plan) -> bool:
        """Takes deleted files out. A late rank or launch of a deleted job goes with them."""
        fresh = [f for f in plan.group.files if f.is_new and not f.run_id and f.reading]
        deleted = [
            f for f in fresh if self._deletions and self._deletions.covers(f, self._staged[f.path])
        ]
        plan.group.files = [file for file in plan.group.files if file not in deleted]
        is_empty = all(file.role == "context" for file in plan.group.files)
        return not plan.runs and (is_empty or any(file.role != "monitor" for file in deleted))

    def _is_found(self, plan: _Plan) -> bool:
        if not hasattr(self, "_found"):
            self._found = {
                f for own in self._matches.at_path.values() for f in own if f.role != "context"
            }
        return any(file in self._found for file in plan.group.files)

    def _new_options(self, plan: _Plan) -> IngestOptions:
        if plan.runs and not (self._is_found(plan) or plan.group.reason == "user"):
            return IngestOptions(self._options.experiment)
        return self._options.changed_from(plan.runs[0].options if plan.runs else {})

    def _is_due(self, plan: _Plan) -> bool:
        has_new_meaning = self._new_options(plan).given().keys() & READING_OPTIONS
        return bool(_has_news(plan.group) or plan.runs[1:] or has_new_meaning)

    def _build(self, plan: _Plan) -> None:
        new, files = self._new_options(plan), plan.group.files
        record = RunRecord(new.experiment, plan.name or "", "ingest", stated=new.facts())
        earlier = plan.runs[0].options if plan.runs else {}
        if plan.runs:
            first = plan.runs[0]
            record.run_id, record.name, record.made_by = first.run_id, first.name, first.made_by
        else:
            record.stated.author = author()
            if record.experiment == IngestOptions.experiment:
                named = (file.about.experiment for file in files)
                record.experiment = next(filter(None, named), record.experiment)
        was = plan.runs[0].grouped_by if plan.runs else "folder"
        if was == "folder" or plan.group.reason == "user":
            has_id = any(file.metadata and file.about.run_key for file in files)
            record.stated.grouped_by = (
                "id" if has_id and plan.group.reason == "folder" else plan.group.reason
            )
        try:
            plan.record = self._builder.build(
                record, files, replace(IngestOptions(new.experiment), **earlier | new.given())
            )
        except (*_VALUE_FAULTS, TrackerError) as error:
            log.debug("Building %s failed", record.name, exc_info=True)
            cause = (
                str(error)
                if isinstance(error, TrackerError)
                else (
                    f"Its run, {record.name}, holds values that cannot be worked with "
                    f"({error!s:.200}). Check its times. If the files are sound, please report this."
                )
            )
            self._failed |= {
                f.path: cause for f in files if f.is_new and f.path in self._staged
            } or {files[0].path: cause}

    def _write(self, plans: list[_Plan]) -> None:
        built = [plan for plan in plans if plan.record]
        amended = [plan for plan in plans if plan.runs and self._new_options(plan).given()]
        is_news = any(
            f.failure or f.file.named for p, f in self._staged.items() if p in self._failed
        )
        touched = self._matches.touched
        if (
            not (built or amended or touched or is_news or any(f.found for f in self._accounts))
            and self._builder.store.exists()
        ):
            return
        absorbed = {run.run_id: plan.runs[0].run_id for plan in built for run in plan.runs[1:]}
        with self._builder.saving(
            [plan.record for plan in built if plan.record], absorbed
        ) as connection:
            for plan in amended:
                self._amend(connection, plan)
            _follow(connection, touched)
            self._record_loose_files(connection)

    def _amend(self, connection: Connection, plan: _Plan) -> None:
        run, new = plan.runs[0], self._new_options(plan)
        name = plan.name if new.run and plan.name != run.name else None
        stated = replace(new.facts(), grouped_by="user" if new.run else None)
        edits.edit_runs(connection, [run.run_id], stated, name=name)
        run.name = name or run.name
        if plan.record:
            plan.record.name = run.name
        query = "update store.sources set options = ?::json where run_id = ?"
        connection.execute(query, [json.dumps(run.options | new.given()), run.run_id])

    def _record_loose_files(self, connection: Connection) -> None:
        """Store the files that belong to no run: failures, and a scheduler's records."""
        experiment, edition = self._options.experiment, self._builder.edition
        read = [path for path, file in self._staged.items() if file.found or path in self._failed]
        earlier = fetch_column(
            connection,
            "delete from store.sources where run_id is null and experiment = ? "
            "and path in (select unnest(from_json(?, '[\"varchar\"]'))) "
            "returning coalesce(pieces ->> '$[*][0]', [sha256])",
            [experiment, json.dumps(read)],
        )
        self._builder.release(piece for pieces in earlier for piece in pieces if piece)
        loose = [replace(f.run_files(edition)[0], saved=None) for f in self._accounts if f.found]
        for path in self._failed.keys() & self._staged.keys():
            failed = replace(self._staged[path], found=None, failure=self._failed[path])
            loose += failed.run_files(edition)
        insert(
            connection,
            "sources",
            [({}, [f.source_row(experiment, self._options.given(), []) for f in loose])],
        )
        self._builder.keep(file.copy for file in loose)
        if records := {
            (r.job_id, r.first_ns): json.loads(reading.to_json(r)) for r in self._scheduler_news
        }:
            rows = [
                {"job_id": job, "first_ns": ns, "reading": saved}
                for (job, ns), saved in records.items()
            ]
            insert(connection, "scheduler_records", [({}, rows)])
            connection.execute("""
                delete from store.scheduler_records where rowid not in (
                  select max(rowid) from store.scheduler_records group by job_id, first_ns
                )
            """)

    def _summary(self, plans: list[_Plan]) -> IngestSummary:
        summary = IngestSummary(failed=self._failed)
        used = {
            file for plan in plans for file in plan.group.files if plan.record or not file.is_new
        }
        self.stored_paths |= {file.path for file in used}
        for plan in plans:
            if plan.record and not plan.runs:
                summary.added.append(plan.record.name)
            elif plan.record or self._new_options(plan).given():
                summary.updated.append(plan.runs[0].name)
            elif self._is_found(plan):
                summary.unchanged.append(plan.runs[0].name)
        copies = {path for path, own in self._matches.at_path.items() if used.intersection(own)}
        counted = self.stored_paths | copies | self._failed.keys()
        summary.skipped = [path for path in self._staged if path not in counted]
        return summary


def _is_accounting(file: StagedFile) -> bool:
    if file.found:
        return file.found[0].reading.role == "accounting"
    return file.is_unchanged and file.stored[0].role == "accounting" and not file.stored[0].run_id


def _has_news(group: Group) -> bool:
    return any(file.is_new for file in group.files)


def _is_another_job(given: list[RunFile], held: list[RunFile]) -> bool:
    """Whether files start over what a run of their name has finished, or trace a rank it has."""
    for new in (file.about for file in given if file.is_new and not file.run_id):
        for old in (file.about for file in held if file.metadata):
            if (new.role, new.format, new.rank) != (old.role, old.format, old.rank):
                continue
            if new.role == "trace" and not (new.process and new.process == old.process):
                return True
            if (
                old.status == "finished"
                and new.is_fresh
                and old.is_fresh
                and (gap_ns(new, old) or 1) > 0
            ):
                return True
    return False


def _name_new_runs(plans: list[_Plan]) -> None:
    namesakes = defaultdict(list)
    for plan in plans:
        plan.name = plan.name or run_name(plan.group.files)
        namesakes[plan.name].append(plan)
    for name, alike in namesakes.items():
        if len(alike) > 1:
            names = told_apart(name, [plan.group.files[0].folder for plan in alike])
            for plan, own_name in zip(alike, names, strict=True):
                plan.name = own_name


def _follow(connection: Connection, touched: list[tuple[str, RunFile]]) -> None:
    """Bring the paths, stamps and hashes of files whose content is unchanged up to date."""
    rows = [
        {
            "run_id": f.run_id,
            "old": old,
            "first": f.copy.pieces[0].sha256,
            "path": f.path,
            "stamp": f.stamp,
            "sha256": f.copy.sha256,
            "folder": f.job_folders[-1],
        }
        for old, f in touched
    ]
    if rows:
        structure = [dict.fromkeys(rows[0], "varchar") | {"stamp": "bigint"}]
        connection.execute(
            """
            update store.sources
            set path = now.path, stamp = now.stamp, sha256 = now.sha256, folder = now.folder
            from (select unnest(from_json(?, ?), recursive := true)) as now
            where sources.run_id = now.run_id and sources.path = now.old
              and coalesce(pieces ->> '$[0][0]', sources.sha256) = now.first
            """,
            [json.dumps(rows), json.dumps(structure)],
        )


def _report_doubts(plans: list[_Plan], experiment: str) -> None:
    plan_of = {file: plan for plan in plans for file in plan.group.files}
    said = set()
    for plan in (each for each in plans if each.record):
        others = [
            p for p in dict.fromkeys(map(plan_of.get, plan.group.doubts)) if p and p is not plan
        ]
        for other in others[:3]:
            if len(said) < 10 and (pair := frozenset((plan, other))) not in said:
                said.add(pair)
                names, ids = zip(
                    *(
                        (r.name, r.run_id[:12])
                        for p in (other, plan)
                        for r in [p.record or p.runs[0]]
                    ),
                    strict=True,
                )
                log.warning(
                    "%s and %s may be one job, and are kept apart. If they are one: tracker merge %s",
                    *names,
                    shlex.join(ids),
                )
