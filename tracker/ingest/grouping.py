"""Which files make up one run."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeAlias

from tracker.ingest.parts import Part
from tracker.records import NS_PER_S

Group: TypeAlias = list[Part]

# More than hosts' clocks differ by, and than the ranks of one job start apart.
FAR_APART_NS = 600 * NS_PER_S


def group_parts(parts: Iterable[Part]) -> list[Group]:
    """A context is in every group of its folder, and in none if the folder has no run."""
    by_role = _by(sorted(parts, key=lambda part: natural_order(part.path)), lambda part: part.role)
    traces = _trace_jobs(by_role["trace"])
    logs = [job for alike in _by(by_role["log"], _log_job).values() for job in _by_turn(alike)]
    runs = _with_logs_joined(traces, _with_annexes_joined(logs))

    runs_in = _by_folder(runs)
    for folder, monitors in _by(by_role["monitor"], lambda part: part.folder).items():
        if len(runs_in[folder]) == 1:
            runs_in[folder][0].extend(monitors)
        else:
            runs.append(monitors)
    for context in by_role["context"]:
        for run in runs_in[context.folder]:
            if context.about.job in (None, *(part.about.job for part in run)):
                run.append(context)
    return runs + [[schedule] for schedule in by_role["schedule"]]


def natural_order(text: str) -> list[str | int]:
    """Sorts worker2 before worker10."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", text))]


def _log_job(part: Part) -> Hashable:
    """The second run in one file is never the first's job."""
    return (part.folder, part.about.job, part.index) if part.about.job else part.place


def _by_turn(logs: Group) -> list[Group]:
    """Where each rank writes a log, a rank's second log belongs to a second job."""
    seen: Counter[int | None] = Counter()

    def turn(part: Part) -> int:
        seen[part.about.rank] += 1
        return 1 if part.about.rank is None else seen[part.about.rank]

    return list(_by(logs, turn).values())


def _with_annexes_joined(logs: list[Group]) -> list[Group]:
    """A log with no job that lies below a job's folder joins it, unless there are more like it."""
    joined: set[Part] = set()
    for in_folder in _by_folder(logs).values():
        annexes = [log for log in in_folder if log[0].about.levels_up and not log[0].about.job]
        if len(annexes) == 1:
            (annex,) = annexes[0]
            jobs = [log for log in in_folder if log[0].about.job == annex.about.format]
            if len(jobs) == 1:
                jobs[0].append(annex)
                joined.add(annex)
    return [log for log in logs if log[0] not in joined]


def _trace_jobs(traces: list[Part]) -> list[Group]:
    """A file that stops before it names its job joins one in its folder that has room."""
    jobs, strays = _jobs_of_one_kind([part for part in traces if not _is_stub(part)]), []
    jobs_in = _by_folder(jobs)
    for stub in filter(_is_stub, traces):
        if roomy := [job for job in jobs_in[stub.folder] if _has_room(job, stub)]:
            roomy[-1].append(stub)
        else:
            strays.append(stub)
    return jobs + _jobs_of_one_kind(strays)


def _is_stub(part: Part) -> bool:
    return part.about.first_ns is None and not (part.about.job or part.about.world_size)


def _has_room(job: Group, stub: Part) -> bool:
    world_size = job[0].about.world_size
    return stub.about.rank not in _ranks(job) and (not world_size or len(job) < world_size)


def _jobs_of_one_kind(traces: list[Part]) -> list[Group]:
    jobs: list[Group] = []
    kinds = _by(traces, lambda part: (part.about.format, part.about.job, part.about.world_size))
    for alike in kinds.values():
        in_folders = _by(alike, lambda part: part.folder).values()
        pieces = [job for files in in_folders for job in _gathered([[part] for part in files])]
        # Ranks collected from several hosts lie in a folder each.
        jobs += [job for job in pieces if not _lacks_ranks(job)]
        jobs += _gathered([job for job in pieces if _lacks_ranks(job)])
    return jobs


def _gathered(pieces: list[Group]) -> list[Group]:
    """In order of time, each piece joins the latest job that it fits."""
    jobs: list[Group] = []
    for piece in sorted(pieces, key=lambda piece: _extent(piece)[0]):
        job = next((job for job in reversed(jobs) if _fits(piece, job)), None)
        if job is None:
            jobs.append(piece)
        else:
            job.extend(piece)
    return jobs


def _fits(piece: Group, job: Group) -> bool:
    ranks, first, other = _ranks(piece), piece[0], job[0]
    if ranks & _ranks(job):
        return False
    if first.about.is_dated and other.about.is_dated:
        # Files that name no rank are one job only if they ran at the same time.
        return _gap_ns(piece, job) <= (FAR_APART_NS if ranks or first.about.job else 0)
    are_neighbours = posixpath.dirname(first.folder) == posixpath.dirname(other.folder)
    return are_neighbours and bool(first.about.job or (ranks and _ranks(job)))


def _with_logs_joined(traces: list[Group], logs: list[Group]) -> list[Group]:
    """A folder's only log joins its only trace job, if something shows that they are one job."""
    traces_in, logs_in, alone = _by_folder(traces), _by_folder(logs), []
    for log in logs:
        folder = log[0].folder
        is_pair = len(traces_in[folder]) == len(logs_in[folder]) == 1
        if is_pair and _describe_one_job(log, traces_in[folder][0]):
            traces_in[folder][0].extend(log)
        else:
            alone.append(log)
    return traces + alone


def _describe_one_job(log: Group, trace: Group) -> bool:
    if log[0].about.is_dated and trace[0].about.is_dated:
        return _gap_ns(log, trace) <= 0
    return log[0].about.job in {trace[0].about.job, trace[0].about.format} - {None}


def _lacks_ranks(job: Group) -> bool:
    return 0 < len(_ranks(job)) < (job[0].about.world_size or 0)


def _ranks(group: Group) -> set[int]:
    return {part.about.rank for part in group if part.about.rank is not None}


def _extent(group: Group) -> tuple[int, int]:
    dated = [part.about for part in group if part.about.is_dated]
    times = [time for each in dated for time in (each.first_ns, each.last_ns) if time is not None]
    return min(times, default=0), max(times, default=0)


def _gap_ns(one: Group, other: Group) -> int:
    (start, end), (other_start, other_end) = _extent(one), _extent(other)
    return max(start, other_start) - min(end, other_end)


def _by(parts: Iterable[Part], key: Callable[[Part], Hashable]) -> dict[Hashable, Group]:
    groups: dict[Hashable, Group] = defaultdict(list)
    for part in parts:
        groups[key(part)].append(part)
    return groups


def _by_folder(groups: list[Group]) -> dict[Hashable, list[Group]]:
    by_folder: dict[Hashable, list[Group]] = defaultdict(list)
    for group in groups:
        for folder in {part.folder for part in group}:
            by_folder[folder].append(group)
    return by_folder
