"""Chooses the hosts for a run, given the runs that are under way."""

import posixpath
from collections import Counter
from fnmatch import fnmatchcase

from tracker.sweeps.points import SweepPoint
from tracker.sweeps.state import RunState
from tracker.sweeps.templates import fill_text, names_in

_HERE = ""


def hosts_needed(point: SweepPoint) -> int:
    return min(point.settings.ranks, len(set(point.settings.hosts)))


def choose_hosts(point: SweepPoint, active: list[RunState], dead: set[str]) -> list[str] | None:
    """The least busy ones, none for a run on this machine, or None if it has to wait."""
    if any(len(active) >= each.settings.parallel for each in [point, *(a.point for a in active)]):
        return None
    load = Counter(host for state in active for host in state.hosts or [_HERE])
    # Two runs that write to the same fixed place would be credited with each other's files.
    taken = {
        host
        for state in active
        if _collect_from_same_place(point, state.point)
        for host in state.hosts or [_HERE]
    }
    if not point.settings.hosts:
        return None if _HERE in taken else []
    usable = [host for host in dict.fromkeys(point.settings.hosts) if host not in dead | taken]
    chosen = sorted(usable, key=load.__getitem__)[: hosts_needed(point)]
    return sorted(chosen, key=usable.index) if len(chosen) == hosts_needed(point) else None


def _collect_from_same_place(one: SweepPoint, other: SweepPoint) -> bool:
    return any(
        all(
            fnmatchcase(a, b) or fnmatchcase(b, a) or a == b
            for a, b in zip(mine, theirs, strict=False)
        )
        for mine in _places(one)
        for theirs in _places(other)
    )


def _places(point: SweepPoint) -> list[list[str]]:
    values = point.values()
    directory = point.settings.directory or "."
    paths = [posixpath.join(directory, entry.source) for entry in point.settings.collect]
    return [
        [part for part in posixpath.normpath(fill_text(path, values)).split("/") if part != "."]
        for path in paths
        if not names_in(path) & {"output", "run_id"}
    ]
