"""Joins what several formats in one file say about the same run."""

from bisect import bisect_right
from typing import Any

from tracker.readers.logs.run import LogRun


def mixed(runs_by_format: list[list[LogRun]]) -> list[LogRun]:
    """The file's runs in order. Where formats disagree, the earlier in the list wins."""
    runs: list[LogRun] = []
    for others in runs_by_format:
        hosts, joined = list(runs), set[int]()
        choices = [(_neighbours(other, hosts), other) for other in others]
        choices.sort(key=lambda choice: [_distance(host, choice[1]) for host in choice[0]])
        for neighbours, other in choices:
            # Lines outside a run's own join it only if they are not a second run of their format.
            fitting = (h for h in neighbours if id(h) not in joined or _distance(h, other) <= 0)
            if host := next(fitting, None):
                _absorb(host, other)
                joined.add(id(host))
            else:
                runs.append(other)
        runs.sort(key=_first_line)
    return runs


def _first_line(run: LogRun) -> int:
    return run.first_line


def _neighbours(run: LogRun, hosts: list[LogRun]) -> list[LogRun]:
    """The runs that begin just before and just after this one, the nearer first."""
    after = bisect_right(hosts, run.first_line, key=_first_line)
    return sorted(hosts[max(after - 1, 0) : after + 1], key=lambda host: _distance(host, run))


def _distance(one: LogRun, other: LogRun) -> int:
    """The lines between two runs; below zero, the lines that they share."""
    return max(one.first_line, other.first_line) - min(one.last_line, other.last_line)


def _absorb(host: LogRun, other: LogRun) -> None:
    if host.clock == "relative":
        host.clock = other.clock
    elif other.clock != host.clock:
        other.forget_times()
    is_timed = bool(host.steps) or any(map(len, host.step_tables))
    if host.facts.duration_s is None and (host.epochs or is_timed):
        other.facts.duration_s = None
    host.facts = other.facts.overlaid(host.facts)
    named = {name for names in {entry.names for entry in host.entries} for name in names}
    named.update(*map(_names_in, host.metric_tables))
    host.entries += [entry for entry in other.entries if not named.issuperset(entry.names)]
    host.metric_tables += [_without(table, named) for table in other.metric_tables]
    host.epochs = host.epochs or other.epochs
    host.phases = host.phases or other.phases
    if not is_timed and (other.steps or other.step_tables):
        host.steps, host.step_tables = other.steps, other.step_tables
        host.first_step, host.last_step = other.first_step, other.last_step
    # The last progress of either is what a crash must follow.
    host.last_line = max(host.last_line, other.last_line)
    host.warnings += other.warnings


def _names_in(metrics: Any) -> set[str]:
    return set(metrics["name"].unique().to_pylist())


def _without(metrics: Any, names: set[str]) -> Any:
    import pyarrow.compute as pc

    shared = names & _names_in(metrics)
    return metrics.filter(~pc.field("name").isin(shared)) if shared else metrics
