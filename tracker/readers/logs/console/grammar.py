"""What a console format has to provide."""

import copy
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tracker.readers.logs.console.blocks import Block, Line
from tracker.readers.logs.run import LogRun
from tracker.readers.source import SourceFile

T = TypeVar("T")


class Grammar(ABC):
    """Hears the lines of one file in order, then says which launches they tell of."""

    # It hears only lines that contain one of these, which keeps other chatter cheap.
    triggers: tuple[str, ...]
    # Nothing in its own lines need show a restart, so a new one takes over after Slurm's kill.
    ends_at_kill = False

    def __init__(self, source: SourceFile) -> None:
        self.source = source

    def lines_in(self, block: Block) -> Iterable[Line]:
        shapes = block.shapes_holding(self.triggers)
        return block.lines_of([s for s in shapes if self.wants(block, s)])

    def wants(self, block: Block, shape: int) -> bool:
        """A closer look, where a trigger is also in other formats' step lines."""
        return True

    @abstractmethod
    def hear(self, line: Line) -> None: ...

    @abstractmethod
    def runs(self) -> list[LogRun]: ...

    def has_runs(self) -> bool:
        """Unlike `runs`, it may be asked while there is more to hear."""
        return bool(copy.deepcopy(self, {id(self.source): self.source}).runs())

    def is_whole(self, text: str) -> bool:
        """Whether a last line without a newline can be trusted not to stop inside a number."""
        return True


def preceding(runs: Sequence[LogRun], notes: Iterable[tuple[int, T]]) -> list[list[T]]:
    """Shares (line number, note) pairs out among runs, for notes that lead up to a run."""
    ends = [run.last_line for run in runs[:-1]]
    shares: list[list[T]] = [[] for _ in runs]
    for line, note in notes if runs else ():
        shares[bisect_left(ends, line)].append(note)
    return shares


def following(runs: Sequence[LogRun], notes: Iterable[tuple[int, T]]) -> list[list[T]]:
    """Likewise for notes that come after a run has begun."""
    starts = [run.first_line for run in runs]
    shares: list[list[T]] = [[] for _ in range(len(runs) + 1)]
    for line, note in notes:
        shares[bisect_right(starts, line)].append(note)
    return shares[1:]
