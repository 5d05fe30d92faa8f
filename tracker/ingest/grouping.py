"""Which files are one run: by what the user said, then by an id in the files, then by their folder.

`group_files` looks at nothing but its arguments. Runs that are stored may grow or join, and are
never split. Where there is doubt, runs stay apart and the doubt is noted.
"""

import itertools
import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from tracker.ingest import launches
from tracker.ingest.launches import FORGOTTEN_NS, ZONES_NS, gap_ns, in_launch_order
from tracker.ingest.ranks import gather_ranks
from tracker.ingest.run_files import Metadata, RunFile
from tracker.ingest.zones import DAY_NS

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
Reason = Literal["user", "id", "folder"]

# A launch is held against this many before it, which keeps a folder of many years quick.
LAUNCHES_TRIED = 200


@dataclass(eq=False)
class Group:
    files: list[RunFile]
    reason: Reason = "folder"
    run_ids: list[str] = field(default_factory=list)
    # A file of each other run that may be the same job.
    doubts: list[RunFile] = field(default_factory=list)
    # Its own ids, by the tracker that gave them, and the experiment that its files name.
    keys: dict[str, str] = field(default_factory=dict)

    @property
    def logs(self) -> list[RunFile]:
        return [file for file in self.files if file.role == "log"]


def group_files(files: Iterable[RunFile], fixed: Collection[str] = ()) -> list[Group]:
    """A context is in every group of its folder. Two `fixed` runs never join each other."""
    every = list(files)
    grouping = _Grouping([file for file in every if file.role != "context"], fixed)
    grouping.join_all()
    return _with_contexts(grouping.groups(), [file for file in every if file.role == "context"])


class _Grouping:
    def __init__(self, files: list[RunFile], fixed: Collection[str]) -> None:
        self._fixed = fixed
        self._group_of: dict[RunFile, Group] = {}
        for own in _by(files, lambda file: file.run_id or id(file)).values():
            group = Group(own, run_ids=[own[0].run_id] if own[0].run_id else [])
            for file in own:
                self._group_of[file] = group
                group.keys |= _keys_of(file.metadata)
                if file.metadata and file.about.run_key:
                    group.reason = "id"
        # Once another job has written over its files, only a run's next attempt joins it.
        self._closed = {f.run_id for f in files if f.is_replaced} - {None}
        self._files = [file for file in files if file.role in ("log", "trace", "monitor")]

    def groups(self) -> list[Group]:
        return list(dict.fromkeys(self._group_of.values()))

    def join_all(self) -> None:
        timed = [file for file in self._files if file.role != "monitor"]
        for key, alike in _by(self._files, lambda file: file.about.run_key).items():
            self._join_each(alike if key else [], "id")
        for ranks in gather_ranks(timed, self._closed):
            self._join_each(ranks)
        self._join_tied([f for f in timed if f.role == "log" and f.run_id not in self._closed])
        for job_id, own in _by(timed, lambda file: file.about.job_id).items():
            if job_id and own[1:]:
                self._join_launches(own, "id")
        in_folder = _in_job_folders(timed)
        for folder in sorted(in_folder, key=len, reverse=True):
            if len({self._group_of[file] for file in in_folder[folder]}) > 1:
                self._join_windows([file for file in in_folder[folder] if file.role == "trace"])
                self._join_echoes([file for file in in_folder[folder] if file.role == "log"])
                self._join_launches(in_folder[folder], "folder")
        self._join_monitors([file for file in self._files if file.role == "monitor"], in_folder)

    def _join_tied(self, logs: list[RunFile]) -> None:
        """Join the files that a reader ties together, unless the job was started afresh."""
        for (_, job, _), tied in _by(logs, lambda f: (f.folder, f.about.job, f.index)).items():
            turns: list[list[RunFile]] = []
            for file in in_launch_order(tied) if job else ():
                free = (
                    t
                    for t in (turns[-1:] if file.about.is_dated else turns)
                    if not _restarts(file, t)
                )
                if (turn := next(free, None)) is None:
                    turns.append(turn := [])
                turn.append(file)
            for turn in turns:
                self._join_each(turn)
        for here in _by(logs, lambda file: file.folder).values():
            annexes = [file for file in here if file.about.levels_up and not file.about.job]
            if len(annexes) == 1:
                tied = [file for file in here if file.about.job == annexes[0].about.format]
                if len({self._group_of[file] for file in tied}) == 1:
                    self._join(tied[0], annexes[0])

    def _join_windows(self, traces: list[RunFile]) -> None:
        """Join the windows in which one process was profiled."""
        for (process, *_), own in _by(traces, lambda f: (f.about.process, f.about.rank)).items():
            for one, other in itertools.pairwise(in_launch_order(own) if process else ()):
                # In containers, every job has the same host name and process id.
                goes_on = (other.about.first_step or 0) > (one.about.last_step or 0)
                gap = gap_ns(one.about, other.about)
                if (
                    one.path != other.path
                    and gap is not None
                    and 0 <= gap <= (FORGOTTEN_NS if goes_on else launches.FAR_APART_NS)
                ):
                    self._join(one, other)

    def _join_echoes(self, logs: list[RunFile]) -> None:
        """Join logs that hold one output at one time, as `tee` makes them."""
        # MLPerf's score counts every result file, even one that was handed in twice.
        printed = [
            file
            for file in logs
            if file.about.opening and not file.about.job and file.about.format != "mlperf"
        ]
        for alike in _by(printed, lambda f: (f.about.format, *(f.about.opening or ()))).values():
            for one, other in itertools.pairwise(in_launch_order(alike)):
                job_ids = {one.about.job_id, other.about.job_id} - {None}
                if (gap_ns(one.about, other.about) or 0) < 0 and len(job_ids) < 2:
                    self._join(one, other)

    def _join_launches(self, files: list[RunFile], reason: Reason) -> None:
        # A file that covers several attempts has a single match only once those are joined.
        self._join_formats(files, reason)
        if self._join_attempts([file for file in files if file.role == "log"], reason):
            self._join_formats(files, reason)

    def _join_formats(self, files: list[RunFile], reason: Reason) -> None:
        """Join records of one launch in different formats, where each has just one such match."""
        files = [file for file in files if file.run_id not in self._closed]
        pairs = [
            (one, other)
            for one, other in _near_pairs(files, every=reason == "id")
            if self._group_of[one] is not self._group_of[other]
            and self._may_join(self._group_of[one], self._group_of[other])
            and not launches.name_other_jobs(one.about, other.about)
            and (
                launches.is_one_launch(one.about, other.about)
                or (reason == "id" and _may_overlap(one, other))
            )
        ]
        if len(files) == 2 and not pairs and launches.last_alike(files[0].about, files[1].about):
            self._group_of[files[1]].doubts.append(files[0])
        matched: dict[tuple[RunFile, str], list[RunFile]] = defaultdict(list)
        for one, other in pairs:
            matched[one, other.about.format].append(other)
            matched[other, one.about.format].append(one)
        clear = {key for key, others in matched.items() if not self._are_rivals(others)}
        for one, other in pairs:
            if {(one, other.about.format), (other, one.about.format)} <= clear:
                if not _clash(self._group_of[one], self._group_of[other]):
                    self._join(one, other, reason)
            elif gap_ns(one.about, other.about) is not None or len(pairs) <= 4:
                self._group_of[one].doubts.append(other)

    def _are_rivals(self, files: list[RunFile]) -> bool:
        """One launch has one log of a format, but may be profiled many times in turn."""
        one_each = list({self._group_of[file]: file for file in files}.values())
        if files[0].role == "log" or not all(file.about.is_dated for file in one_each):
            return len(one_each) > 1
        in_turn = itertools.pairwise(in_launch_order(one_each))
        return any((gap_ns(one.about, other.about) or 0) < 0 for one, other in in_turn)

    def _join_attempts(self, logs: list[RunFile], reason: Reason) -> bool:
        """Join each launch that carries on to the one run that it can be continuing."""
        has_joined = False
        ordered = in_launch_order(logs)
        for place, file in enumerate(ordered):
            about, own = file.about, self._group_of[file]
            if not (
                about.is_resumed or reason == "id" or (about.first is None and about.was_stopped)
            ):
                continue
            before = [
                e for e in ordered[max(0, place - LAUNCHES_TRIED) : place] if _precedes(e, file)
            ]
            if any(
                self._group_of[e] is own and launches.carries_on(about, e.about) for e in before
            ):
                continue
            others = _by(before, self._group_of.__getitem__)
            others = {
                g: each for g, each in others.items() if g is not own and self._may_join(g, own)
            }
            fitting = [each for each in others.values() if _continues(file, each, reason)]
            for is_better in (
                lambda e, file=file: e.path == file.path and e.index == file.index - 1,
                lambda e, about=about: e.about.format == about.format,
                lambda e, about=about: e.about.settings == about.settings,
            ):
                fitting = [each for each in fitting if any(map(is_better, each))] or fitting
            if len(fitting) == 1 and not _branches(file, fitting[0], self._group_of[fitting[0][0]]):
                has_joined |= self._join(fitting[0][-1], file, reason)
            elif about.is_resumed:
                unfinished = [e for e in others.values() if e[-1].about.status != "finished"]
                own.doubts += [each[-1] for each in fitting or unfinished[:1] * (len(others) == 1)]
        return has_joined

    def _join_monitors(self, monitors: list[RunFile], in_folder: dict[str, list[RunFile]]) -> None:
        """A monitor joins the one run that it can belong to. The rest of a folder's are a run."""
        strays = defaultdict(list)
        for monitor in monitors:
            if (
                monitor.run_id in self._closed
                or self._group_of[monitor].logs
                or any(f.role == "trace" for f in self._group_of[monitor].files)
            ):
                continue
            folder = next((each for each in monitor.job_folders if each in in_folder), None)
            beside = [f for f in in_folder.get(folder or "", []) if f.run_id not in self._closed]
            about = monitor.about
            if folder != monitor.folder:
                gaps = {file: gap_ns(file.about, about) for file in beside}
                beside = [file for file, gap in gaps.items() if gap is not None and gap < ZONES_NS]
            for is_better in (
                lambda f, about=about: f.file_name.startswith(f"{about.name}."),
                lambda f, monitor=monitor: f.folder == monitor.folder,
                lambda f, about=about: (
                    f.about.clock == about.clock and (gap_ns(f.about, about) or 1) <= 0
                ),
            ):
                beside = list(filter(is_better, beside)) or beside
            if not (
                len({self._group_of[f] for f in beside}) == 1 and self._join(beside[0], monitor)
            ):
                strays[
                    posixpath.dirname(monitor.path), about.name if about.levels_up else None
                ].append(monitor)
        for own in strays.values():
            self._join_each(own)

    def _may_join(self, one: Group, other: Group) -> bool:
        return all(other.keys.get(kind, key) == key for kind, key in one.keys.items())

    def _join_each(self, files: list[RunFile], reason: Reason = "folder") -> None:
        for file in files[1:]:
            self._join(files[0], file, reason)

    def _join(self, one: RunFile, other: RunFile, reason: Reason = "folder") -> bool:
        large, small = sorted(
            (self._group_of[one], self._group_of[other]), key=lambda g: -len(g.files)
        )
        if large is small or not self._may_join(large, small):
            return False
        if all(any(run_id in self._fixed for run_id in group.run_ids) for group in (large, small)):
            self._group_of[other].doubts.append(one)
            return False
        large.files += small.files
        large.run_ids += small.run_ids
        large.doubts += small.doubts
        large.keys |= small.keys
        large.reason = "id" if "id" in (reason, large.reason, small.reason) else "folder"
        self._group_of |= dict.fromkeys(small.files, large)
        return True


def _keys_of(about: Metadata | None) -> dict[str, str]:
    keys = (
        {"experiment": about.experiment} if about and about.experiment and not about.run_key else {}
    )
    return keys | (
        {about.run_key.partition(":")[0]: about.run_key} if about and about.run_key else {}
    )


def _restarts(file: RunFile, turn: list[RunFile]) -> bool:
    """Whether a file takes a rank that is taken, or starts from the first step once more."""
    about = file.about
    for other in (each.about for each in turn if each.about.format == about.format):
        is_later = (gap_ns(about, other) or 0) > 0 and about.first_step is not None
        if about.rank == other.rank and (
            about.rank is not None or (is_later and about.is_fresh and other.first_step is not None)
        ):
            return not (about.run_key and about.run_key == other.run_key)
    return False


def _near_pairs(files: list[RunFile], every: bool) -> Iterable[tuple[RunFile, RunFile]]:
    """Pairs of a log and a file in another format that are close in time or in steps."""
    by_format = _by(files, lambda file: file.about.format)
    for ones, others in itertools.combinations(by_format.values(), 2):
        if "log" not in (ones[0].role, others[0].role):
            continue
        if every or len(ones) * len(others) <= LAUNCHES_TRIED**2:
            yield from itertools.product(ones, others)
            continue
        on_day = defaultdict(list)
        for file in (file for file in others if file.about.is_dated):
            for day in _days(file.about):
                on_day[day].append(file)
        for one in (file for file in ones if file.about.is_dated):
            near = dict.fromkeys(file for day in _days(one.about) for file in on_day[day])
            yield from ((one, other) for other in itertools.islice(near, LAUNCHES_TRIED))


def _days(about: Metadata) -> range:
    start, end = about.extent
    return range(start // DAY_NS, min(end, start + FORGOTTEN_NS) // DAY_NS + 1)


def _may_overlap(one: RunFile, other: RunFile) -> bool:
    gap = gap_ns(one.about, other.about)
    in_reach = gap is None or gap <= (0 if one.about.clock == other.about.clock else ZONES_NS)
    return in_reach and launches.share_steps(one.about, other.about) is not False


def _clash(one: Group, other: Group) -> bool:
    """Whether each has a start from the first step in one format, which makes them two jobs."""
    starts = [
        {(f.about.format, f.about.rank) for f in g.logs if f.about.is_fresh} for g in (one, other)
    ]
    return bool(starts[0] & starts[1])


def _precedes(earlier: RunFile, later: RunFile) -> bool:
    one, other = earlier.about, later.about
    gap = gap_ns(one, other)
    if gap is None:
        return one.format == other.format and not launches.name_other_jobs(one, other)
    overlap_allowed = launches.FAR_APART_NS * (one.format != other.format) + ZONES_NS * (
        one.clock != other.clock
    )
    return -overlap_allowed <= gap <= FORGOTTEN_NS and not launches.name_other_jobs(one, other)


def _continues(file: RunFile, earlier: list[RunFile], reason: Reason) -> bool:
    about, last = file.about, earlier[-1].about
    if any(launches.carries_on(about, each.about) for each in earlier):
        return True
    is_alike = (about.format, about.name, about.settings) == (last.format, last.name, last.settings)
    if last.status == "finished" or about.format != last.format:
        return False
    if reason == "id":
        # A requeued job that had no checkpoint yet starts again from the first step.
        return about.is_resumed or (
            last.was_stopped and (is_alike or None in (about.first, last.first))
        )
    # It died while starting up, so only its settings or its place in the file tell whose it is.
    return about.first is None and (
        earlier[-1].path == file.path or (is_alike and bool(about.settings))
    )


def _branches(file: RunFile, earlier: list[RunFile], group: Group) -> bool:
    """Whether a launch goes back into a finished run, or runs beside one, as fine-tunings do."""
    about = file.about
    alike = (
        f.about for f in group.logs if (f.about.format, f.about.rank) == (about.format, about.rank)
    )
    return any((gap_ns(about, each) or 0) < 0 for each in alike) or any(
        each.about.status == "finished" and launches.share_steps(each.about, about)
        for each in earlier
    )


def _with_contexts(groups: list[Group], contexts: list[RunFile]) -> list[Group]:
    """A run keeps the context that it has, though the next job writes another over it."""
    group_of = {file: group for group in groups for file in group.files}
    by_run = {run_id: group for group in groups for run_id in group.run_ids}
    in_folder = _in_job_folders(group_of)
    for context in (each for each in contexts if each.run_id in by_run):
        by_run[context.run_id or ""].files.append(context)
    for context in {each.path: each for each in contexts if not each.is_replaced}.values():
        near = in_folder.get(context.folder, [])
        beside = [file for file in near if file.folder == context.folder] or near
        for group in dict.fromkeys(group_of[file] for file in beside if file.role != "schedule"):
            jobs = {file.about.job for file in group.files if file.metadata}
            if context.about.job in (None, *jobs) and all(
                f.path != context.path for f in group.files
            ):
                group.files.append(context)
    return groups


def _in_job_folders(files: Iterable[RunFile]) -> dict[str, list[RunFile]]:
    in_folder = defaultdict(list)
    for file in files:
        for folder in file.job_folders:
            in_folder[folder].append(file)
    return dict(in_folder)


def _by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
