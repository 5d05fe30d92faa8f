"""Decides which of a sweep's points a call has to run."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from tracker.errors import UsageError, did_you_mean
from tracker.results import Table
from tracker.store import Store
from tracker.sweeps.launch import Launch, saved_launches
from tracker.sweeps.points import Point, Sweep

_FINISHED = "select point_key from store.runs where experiment = ? and status = 'finished'"
_STORED = "select run_id from store.runs where run_id = any(?)"


@dataclass
class Agenda:
    # Those asked for, in the spec's order, each "to run", "running" or "done earlier".
    points: list[tuple[Point, str]]
    # Runs that an earlier call left under way.
    to_pick_up: list[Launch]
    # Records whose run was deleted, or never stored.
    obsolete: list[Launch]


def make_agenda(store: Store, sweep: Sweep, only: list[str], again: bool) -> Agenda:
    names = [point.name for point in sweep.points]
    for pattern in only:
        if not any(_is_chosen(name, [pattern]) for name in names):
            raise UsageError(
                f"No run's name matches {pattern!r}.{did_you_mean(pattern, names)} "
                "--dry-run lists them."
            )
    launches = saved_launches(store, sweep.experiment)
    finished, stored = set(), set()
    if store.exists():
        finished = {row["point_key"] for row in store.rows(_FINISHED, [sweep.experiment])}
        run_ids = [launch.run_id for launch in launches]
        stored = {row["run_id"] for row in store.rows(_STORED, [run_ids])}
    under_way = [launch for launch in launches if launch.run_id in stored]
    running = {launch.point.key for launch in under_way if launch.stage == "installed"}

    def state(point: Point) -> str:
        if point.key in running:
            return "running"
        return "done earlier" if point.key in finished and not again else "to run"

    points = [(point, state(point)) for point in sweep.points if _is_chosen(point.name, only)]
    return Agenda(points, under_way, [each for each in launches if each.run_id not in stored])


def preview(agenda: Agenda) -> Table:
    """A row for each run, or for each of its ranks where their commands differ."""
    rows: list[tuple[object, ...]] = []
    for point, state in agenda.points:
        commands = point.commands()
        if len(set(commands)) == 1:
            rows.append((point.name, state, None, commands[0]))
        else:
            rows += [(point.name, state, rank, command) for rank, command in enumerate(commands)]
    return Table(["run", "status", "rank", "command"], rows)


def _is_chosen(name: str, only: list[str]) -> bool:
    return not only or any(name == pattern or fnmatchcase(name, pattern) for pattern in only)
