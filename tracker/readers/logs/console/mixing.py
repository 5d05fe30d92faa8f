"""Joins what several formats in one file say about the same run."""

from tracker.readers.logs.run import LogRun


def mixed(runs_by_format: list[list[LogRun]]) -> list[LogRun]:
    """The file's runs in order. Where formats disagree, the earlier in the list wins."""
    runs: list[LogRun] = []
    for others in runs_by_format:
        hosts, joined = list(runs), set[int]()
        for other in sorted(others, key=lambda run: _distance_to_nearest(run, hosts)):
            # Lines outside a run's own join it only if they are not a second run of their format.
            open_hosts = [h for h in hosts if id(h) not in joined or _distance(h, other) <= 0]
            if open_hosts:
                host = min(open_hosts, key=lambda run: _distance(run, other))
                _absorb(host, other)
                joined.add(id(host))
            else:
                runs.append(other)
    return sorted(runs, key=lambda run: run.first_line)


def _distance(one: LogRun, other: LogRun) -> int:
    """The lines between two runs; below zero, the lines that they share."""
    return max(one.first_line, other.first_line) - min(one.last_line, other.last_line)


def _distance_to_nearest(run: LogRun, hosts: list[LogRun]) -> int:
    return min((_distance(run, host) for host in hosts), default=0)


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
