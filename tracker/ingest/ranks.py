"""Which files are the ranks of one launch, or of one window of a profiler."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tracker.ingest.launches import FAR_APART_NS, gap_ns, natural_order
from tracker.ingest.run_files import Metadata, RunFile

# A piece is held against this many of the latest launches, which keeps long histories quick.
_LAUNCHES_TRIED = 64


@dataclass(eq=False)
class _Ranks:
    files: list[RunFile]
    # The first file's, with the times of all.
    about: Metadata
    ranks: set[int]
    run_id: str | None

    @property
    def is_whole(self) -> bool:
        return len(self.ranks) >= (self.about.world_size or 2**63)

    def add(self, other: "_Ranks") -> None:
        self.files += other.files
        self.ranks |= other.ranks
        self.run_id = self.run_id or other.run_id
        if self.about.is_dated and other.about.is_dated:
            times = (*self.about.extent, *other.about.extent)
            self.about = replace(self.about, first_ns=min(times), last_ns=max(times))


def gather_ranks(files: Iterable[RunFile], closed: set[str | None]) -> list[list[RunFile]]:
    """Ranks meet in their own folder first. Nothing joins a `closed` run."""
    waiting: dict[str, list[_Ranks]] = defaultdict(list)
    for file in sorted(files, key=lambda file: natural_order(file.path)):
        rank = file.about.rank
        if (
            file.role == "trace" or (file.role == "log" and rank is not None)
        ) and file.run_id not in closed:
            waiting[file.folder].append(_Ranks([file], file.about, {rank} - {None}, file.run_id))  # type: ignore[arg-type]
    done, siblings = [], defaultdict(list)
    while waiting:
        depth = max(map(len, waiting))
        for folder in [folder for folder in waiting if len(folder) == depth]:
            for launch in _gathered(waiting.pop(folder), _fits):
                parent = posixpath.dirname(folder)
                if launch.is_whole or not launch.ranks or parent == folder:
                    done.append(launch)
                elif parent in launch.files[0].job_folders:
                    waiting[parent].append(launch)
                else:
                    siblings[parent].append(launch)
    gathered = [launch.files for launch in done]
    # Folders with any other names hold one job only if they ran together and make up all its ranks.
    for pieces in siblings.values():
        gathered += [list(piece.files) for piece in pieces]
        gathered += [each.files for each in _gathered(pieces, _ran_together) if each.is_whole]
    return gathered


def _gathered(pieces: list[_Ranks], fits: object) -> list[_Ranks]:
    assert callable(fits)
    by_kind: dict[object, list[_Ranks]] = defaultdict(list)
    # A file that stops before it names its job comes last, and joins any that has room.
    for piece in sorted(pieces, key=lambda p: (_is_stub(p.about), not p.run_id, p.about.extent[0])):
        about = piece.about
        alike = by_kind[about.role, about.format, about.job, about.world_size]
        tried = (
            [*(each for kind in by_kind.values() for each in kind)] if _is_stub(about) else alike
        )
        fitting = [
            each
            for each in tried[-_LAUNCHES_TRIED:]
            if _has_room(each, piece) and fits(each, piece)
        ]
        if fitting:
            min(fitting, key=lambda each: abs(each.about.extent[0] - about.extent[0])).add(piece)
        else:
            alike.append(piece)
    return [launch for alike in by_kind.values() for launch in alike]


def _is_stub(about: Metadata) -> bool:
    return about.role == "trace" and about.first_ns is None and not (about.job or about.world_size)


def _has_room(launch: _Ranks, piece: _Ranks) -> bool:
    are_stored_apart = piece.run_id and launch.run_id and piece.run_id != launch.run_id
    is_free = launch.ranks.isdisjoint(piece.ranks) and not launch.is_whole
    return is_free and not are_stored_apart and launch.about.role == piece.about.role


def _fits(launch: _Ranks, piece: _Ranks) -> bool:
    one, other = launch.about, piece.about
    if _is_stub(other) and not _is_stub(one):
        return True
    if (gap := gap_ns(one, other)) is not None:
        # Files that name no rank are one job only if they ran at the same time.
        may_lag = one.job or (piece.ranks and one.role == "trace")
        return gap <= (FAR_APART_NS if may_lag else 0)
    if one.role == "log":
        lie_apart = launch.files[0].folder != piece.files[0].folder
        return one.first == other.first and bool(one.job or lie_apart)
    return bool(one.job or (piece.ranks and launch.ranks))


def _ran_together(launch: _Ranks, piece: _Ranks) -> bool:
    gap = gap_ns(launch.about, piece.about)
    return _fits(launch, piece) if gap is None else gap <= 0
