"""Takes one run from its launch to the warehouse. Every step may safely be done again."""

import logging
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from tracker.errors import TrackerError
from tracker.ingest.deliveries import Delivery, deliver
from tracker.provenance import author, provenance
from tracker.records import Facts, RunRecord
from tracker.remote.errors import HostError, UnreachableError
from tracker.store import Store
from tracker.sweeps.endings import ending_facts, hook_failures
from tracker.sweeps.fresh import earlier_files
from tracker.sweeps.gathering import Gathered, Gathering, remove_verified
from tracker.sweeps.launch import Launch
from tracker.sweeps.sites import Phase, Report, Site, sites_of
from tracker.sweeps.templates import fill_text

log = logging.getLogger(__name__)

# For this long we try to reach a host again, before its run is left to the next call.
PATIENCE_S = 300
_LONGEST_PAUSE_S = 3
_KEPT = "select sha256 from store.sources where run_id = ?"
_OUTCOME = (
    "select name as run, status, exit_status, duration_s, run_id from store.runs where run_id = ?"
)


@dataclass
class Signals:
    """What the attempts of one call share."""

    # Stop the runs, and store what they have made.
    interrupted: Event = field(default_factory=Event)
    # Leave them as they are.
    abandoned: Event = field(default_factory=Event)
    # Hosts that have answered. Others get no second try, lest a typo cost minutes.
    reached: set[str] = field(default_factory=set)


@dataclass
class Outcome:
    run: str
    # A run's status, "not started" or "done earlier".
    status: str
    exit_status: int | None = None
    duration_s: float | None = None
    hosts: list[str] | None = None
    problem: str | None = None
    run_id: str | None = None
    dead_host: str | None = None


class Attempt:
    def __init__(self, store: Store, launch: Launch, signals: Signals) -> None:
        self._store, self._launch, self._signals = store, launch, signals
        self._settings = launch.point.settings
        self._sites: list[Site] = []
        self._lost_at: float | None = None

    def run(self) -> Outcome:
        launch = self._launch
        try:
            self._sites = sites_of(launch, self._store.root)
            self._carry_on_patiently()
        except (TrackerError, OSError) as error:
            return self._given_up(error)
        finally:
            for site in self._sites:
                site.machine.close()
        shutil.rmtree(launch.folder(self._store), ignore_errors=True)
        return self._outcome(" ".join(launch.problems))

    def _carry_on(self) -> None:
        launch = self._launch
        for site in self._sites:
            site.machine.run(":")
            self._signals.reached.add(site.machine.name)
        if launch.stage == "new":
            self._install()
        if launch.stage == "installed":
            self._store_results(self._execute())
        if launch.stage == "stored":
            self._close()
        for site in self._sites:
            self._remove(site, own=True)
        for site in self._sites:
            site.uninstall()

    def _carry_on_patiently(self) -> None:
        """After a broken connection it starts over, which passes over all that is done."""
        while True:
            try:
                return self._carry_on()
            except UnreachableError as error:
                waited_s = time.monotonic() - (self._lost_at or time.monotonic())
                is_hopeless = error.host not in self._signals.reached or waited_s > PATIENCE_S
                if is_hopeless or (self._lost_at and self._signals.interrupted.is_set()):
                    raise
                if not self._lost_at:
                    self._lost_at = time.monotonic()
                    log.warning("Lost %s. Trying again for up to %d s.", error.host, PATIENCE_S)
                self._signals.interrupted.wait(min(0.2 + waited_s / 2, 10))

    def _install(self) -> None:
        launch = self._launch
        for site in self._sites:
            launch.earlier[site.number] = earlier_files(launch, site)
        for site in self._sites:
            site.install()
        # Saved first: a record without a run is dropped, but a run without one would never end.
        launch.stage = "installed"
        launch.save(self._store)
        self._deliver(self._starting_facts())
        first = self._sites[0]
        log.info(
            "Started %s. Its logs are in %s:%s", launch.point.name, first.machine.name, first.logs
        )

    def _starting_facts(self) -> Facts:
        point, first = self._launch.point, self._sites[0]
        # Our checkout says nothing about the code on another host.
        facts = (
            Facts(author=author()) if self._launch.hosts else provenance(Path(first.directory(0)))
        )
        instance, seed = self._settings.instance, point.params.get("seed")
        return facts.overlaid(
            Facts(
                status="running",
                started_at=time.time_ns(),
                started_at_source="recorded",
                params=point.params,
                command=first.command(0),
                hosts=[site.machine.name for site in self._sites],
                # One process may start many, which the run's traces then show.
                ranks=self._settings.ranks if self._settings.ranks > 1 else None,
                instance_type=instance and fill_text(instance, first.values(0)),
                instance_count=len(self._sites) if instance else None,
                seed=seed if type(seed) is int and abs(seed) < 2**63 else None,
                point_key=point.key,
            )
        )

    def _execute(self) -> list[Report]:
        cancel = False
        if len(self._sites) > 1 and self._settings.before:
            # No rank may start before every host is ready.
            cancel = any(map(_went_wrong, self._follow("prepare")))
        reports = self._follow("main", cancel)
        lost = [site for site, r in zip(self._sites, reports, strict=True) if r.state == "lost"]
        self._follow("rescue", sites=lost)
        return reports

    def _follow(
        self, phase: Phase, cancel: bool = False, sites: list[Site] | None = None
    ) -> list[Report]:
        """Waits for a phase to end on all hosts. When it goes wrong on one, it is ended on all."""
        since = time.monotonic()
        while True:
            if self._signals.abandoned.is_set():
                raise TrackerError("Tracker was stopped.")
            cancel = cancel or self._signals.interrupted.is_set()
            reports = [
                site.advance(phase, cancel) for site in (self._sites if sites is None else sites)
            ]
            if all(report.state != "running" for report in reports):
                return reports
            self._lost_at = None
            if not cancel and any(map(_went_wrong, reports)):
                cancel, since = True, time.monotonic()
                continue
            pause_s = min(max((time.monotonic() - since) / 10, 0.1), _LONGEST_PAUSE_S)
            (self._signals.abandoned if cancel else self._signals.interrupted).wait(pause_s)

    def _store_results(self, reports: list[Report]) -> None:
        launch = self._launch
        has_run = any(report.began_ns for report in reports)
        gathered = self._gathering().gather(self._settings.collect)
        facts = ending_facts(self._sites, reports, gathered.files)
        remarks = [remark for report in reports for remark in report.remarks]
        remarks += hook_failures("stop", self._sites, reports) + gathered.remarks
        if facts.status == "finished":
            remarks += gathered.missing
        launch.is_complete = has_run and not (gathered.missing or gathered.failures)
        if self._settings.after and facts.status == "finished" and not launch.is_complete:
            remarks.append("`after` was not run, since not everything was collected.")
        launch.warnings = remarks + gathered.failures
        launch.problems = [*filter(None, [facts.note]), *gathered.failures]
        self._deliver(facts, gathered, reports[0].timezone)
        launch.stage = "stored"
        launch.save(self._store)

    def _close(self) -> None:
        launch = self._launch
        if self._settings.remove_collected:
            for site in self._sites:
                self._remove(site, own=False)
        if self._settings.after and launch.is_complete:
            failures = hook_failures("after", self._sites, self._follow("finish"))
            gathered = self._gathering().gather([])
            launch.warnings += failures + gathered.failures
            launch.problems += failures + gathered.failures
            if gathered.files or failures:
                self._deliver(Facts(), gathered)
        launch.stage = "closed"
        launch.save(self._store)

    def _remove(self, site: Site, own: bool) -> None:
        """Either the stored files in the run's own folder, or those that lie elsewhere."""
        stored = self._launch.stored_sha256.get(site.number, {})
        paths = [path for path in stored if path.startswith(site.folder + "/") == own]
        if not paths:
            return
        kept = {row["sha256"] for row in self._store.rows(_KEPT, [self._launch.run_id])}
        chosen = {path: stored[path] for path in paths if stored[path] in kept}
        try:
            remove_verified(site, chosen)
        except OSError as error:
            log.warning(
                "%s: some collected files could not be removed: %s", site.machine.name, error
            )

    def _gathering(self) -> Gathering:
        return Gathering(self._launch, self._sites, self._launch.folder(self._store))

    def _deliver(
        self, facts: Facts, gathered: Gathered | None = None, timezone: str | None = None
    ) -> None:
        launch, gathered = self._launch, gathered or Gathered()
        record = RunRecord(
            launch.experiment,
            launch.point.name,
            made_by="sweep",
            run_id=launch.run_id,
            spec=launch.spec,
            stated=facts,
            warnings=launch.warnings,
        )
        deliver(self._store, [Delivery(record, gathered.files, timezone, gathered.origins)])
        launch.stored_names |= gathered.names_sha256
        for number, originals in gathered.originals_sha256.items():
            launch.stored_sha256.setdefault(number, {}).update(originals)

    def _given_up(self, error: Exception) -> Outcome:
        outcome = Outcome(self._launch.point.name, "not started", problem=str(error))
        if self._launch.stage != "new":
            outcome = self._outcome(f"{error} Call `tracker sweep` again to pick the run up.")
        outcome.dead_host = error.host if isinstance(error, HostError) else None
        return outcome

    def _outcome(self, problem: str) -> Outcome:
        rows = self._store.rows(_OUTCOME, [self._launch.run_id])
        row = rows[0] if rows else {"run": self._launch.point.name, "status": "not started"}
        hosts = [site.machine.name for site in self._sites]
        return Outcome(**row, hosts=hosts, problem=problem or None)


def _went_wrong(report: Report) -> bool:
    return report.state == "lost" or report.mishap is not None
