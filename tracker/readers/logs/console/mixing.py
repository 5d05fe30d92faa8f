"""Joins what several formats in one file say about the same run."""

from bisect import bisect_right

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
    if host.facts.duration_s is None and (host.epochs or host.steps):
        other.facts.duration_s = None
    host.facts = other.facts.overlaid(host.facts)
    named = {name for names in {entry.names for entry in host.entries} for name in names}
    host.entries += [entry for entry in other.entries if not named.issuperset(entry.names)]
    host.epochs = host.epochs or other.epochs
    host.phases = host.phases or other.phases
    host.steps = host.steps or other.steps
    host.warnings += other.warnings
