"""Runs a sweep's points: so many at a time, with retries, until all have ended."""

import contextvars
import logging
import shutil
import signal
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tracker.errors import TrackerError
from tracker.remote.config import SshConfig
from tracker.results import Table
from tracker.store import Store
from tracker.store.versions import Versions
from tracker.sweeps.agenda import Agenda, make_agenda
from tracker.sweeps.attempt import Attempt, Outcome, Signals
from tracker.sweeps.hosts import choose_hosts, hosts_needed
from tracker.sweeps.launch import Launch, experiment_folder
from tracker.sweeps.points import Point, Sweep

log = logging.getLogger(__name__)

COLUMNS = ["run", "status", "exit_status", "duration_s", "hosts", "problem", "run_id"]

# Calls an attempt, given its run's name. A flow makes a task of it.
Caller = Callable[[str, Callable[[], Outcome]], Outcome]


@dataclass
class _Job:
    point: Point
    outcome: Outcome
    retries_left: int = 0


def run_sweep(
    store: Store,
    sweep: Sweep,
    only: list[str],
    again: bool,
    call: Caller = lambda _name, attempt: attempt(),
) -> Table:
    """One row for each point, on how its last attempt ended."""
    for named in {point.settings.ssh_config for point in sweep.points if point.settings.hosts}:
        SshConfig(_ssh_config(sweep, named))
    _let_children_hear_sigint()
    with _alone(store, sweep.experiment):
        agenda = make_agenda(store, sweep, only, again)
        for launch in agenda.obsolete:
            shutil.rmtree(launch.folder(store), ignore_errors=True)
        if not any(state == "to run" for _, state in agenda.points):
            with store.writing() as connection:  # otherwise the first run records it
                Versions(connection).number(sweep.experiment, sweep.spec)
        outcomes = _Runner(store, sweep, call).run(agenda)
    return Table(COLUMNS, [tuple(getattr(each, name) for name in COLUMNS) for each in outcomes])


def _let_children_hear_sigint() -> None:
    """After a script's `&` it is ignored, and tracers would inherit that, but not a handler."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        with suppress(ValueError):  # only the main thread may
            signal.signal(signal.SIGINT, lambda _number, _frame: None)


@contextmanager
def _alone(store: Store, experiment: str) -> Iterator[None]:
    folder = experiment_folder(store, experiment)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        raise TrackerError(
            f"Another `tracker sweep` is running {experiment} in this warehouse. Wait for it, or "
            "stop it and call again."
        ) from None
    with held:
        yield


def _ssh_config(sweep: Sweep, named: str | None) -> Path | None:
    return sweep.folder / Path(named).expanduser() if named else None


class _Runner:
    def __init__(self, store: Store, sweep: Sweep, call: Caller) -> None:
        self._store, self._sweep, self._call = store, sweep, call
        self._signals = Signals()
        self._pool = ThreadPoolExecutor(max_workers=1024)
        self._waiting: deque[_Job] = deque()
        self._active: dict[Future[Outcome], tuple[_Job, Launch]] = {}
        # Why each host is out of use for the rest of this call.
        self._dead: dict[str, str | None] = {}

    def run(self, agenda: Agenda) -> list[Outcome]:
        try:
            jobs = self._take_on(agenda)
            while self._waiting or self._active:
                self._start_what_fits()
                self._await_one()
        except KeyboardInterrupt:
            log.warning("Stopping the runs and storing their files. Ctrl-C again leaves at once.")
            self._signals.interrupted.set()
            while self._active:
                self._await_one()
            raise
        finally:
            self._signals.abandoned.set()
            self._pool.shutdown(wait=False)
        return [job.outcome for job in jobs]

    def _take_on(self, agenda: Agenda) -> list[_Job]:
        jobs = [_Job(p, Outcome(p.name, state), p.settings.retries) for p, state in agenda.points]
        self._waiting.extend(job for job in jobs if job.outcome.status == "to run")
        running = [job for job in jobs if job.outcome.status == "running"]
        for launch in agenda.to_pick_up:
            log.info("Picking up %s.", launch.point.name)
            job = next((job for job in running if job.point.key == launch.point.key), None)
            if job:
                running.remove(job)
            else:
                job = _Job(launch.point, Outcome(launch.point.name, "running"))
                jobs.append(job)
            self._submit(job, launch)
        self._waiting.extend(running)  # they share their key with a run that was picked up
        return jobs

    def _start_what_fits(self) -> None:
        while self._waiting:
            job = self._waiting[0]
            settings = job.point.settings
            dead = [host for host in settings.hosts if host in self._dead]
            if len(set(settings.hosts) - set(dead)) < hosts_needed(job.point):
                self._waiting.popleft()
                if job.outcome.run_id is None:
                    job.outcome = Outcome(
                        job.point.name, "not started", problem=self._dead[dead[0]]
                    )
                continue
            active = [launch for _, launch in self._active.values()]
            hosts = choose_hosts(job.point, active, set(self._dead))
            if hosts is None:
                return
            launch = Launch(
                experiment=self._sweep.experiment,
                spec=self._sweep.spec,
                point=job.point,
                hosts=hosts,
                spec_folder=self._sweep.folder,
                ssh_config=_ssh_config(self._sweep, settings.ssh_config),
            )
            self._submit(self._waiting.popleft(), launch)

    def _submit(self, job: _Job, launch: Launch) -> None:
        attempt = Attempt(self._store, launch, self._signals)
        context = contextvars.copy_context()  # a task finds its flow through it
        future = self._pool.submit(context.run, self._call, launch.point.name, attempt.run)
        self._active[future] = job, launch

    def _await_one(self) -> None:
        for future in wait(self._active, return_when=FIRST_COMPLETED).done:
            job, _ = self._active.pop(future)
            job.outcome = outcome = future.result()
            if outcome.problem:
                log.warning("%s: %s. %s", outcome.run, outcome.status, outcome.problem)
            else:
                log.info("%s: %s.", outcome.run, outcome.status)
            if outcome.dead_host:
                self._dead[outcome.dead_host] = outcome.problem
                if outcome.status == "not started":
                    self._waiting.appendleft(job)
            elif outcome.status in ("failed", "incomplete") and job.retries_left:
                job.retries_left -= 1
                self._waiting.appendleft(job)
