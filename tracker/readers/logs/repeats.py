"""Tells ranks that repeat each other from runs that follow each other.

Ranks count together (1 1 2 2 3 3), though one may lag (1 2 1 2 3 3). Runs start over (1 2 3 1 2 3).
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tracker.readers.logs.entries import Entry


@dataclass
class _Stretch:
    entries: list[Entry] = field(default_factory=list)
    counts: Counter[float] = field(default_factory=Counter)
    # For each number, the one that came before it.
    before: dict[float, float] = field(default_factory=dict)
    ranked: set[tuple[int, float]] = field(default_factory=set)
    highest: float = -1

    def takes(self, number: float, rank: int | None) -> bool:
        if rank is not None:
            return (rank, number) not in self.ranked or number == self.highest
        if number >= self.highest:
            return True
        # A rank that lags has reported the number before, and not yet this one.
        return number in self.before and self.counts[number] < self.counts[self.before[number]]

    def add(self, entry: Entry, number: float) -> None:
        if number > self.highest:
            self.before[number], self.highest = self.highest, number
        if entry.rank is not None:
            self.ranked.add((entry.rank, number))
        self.entries.append(entry)
        self.counts[number] += 1

    def is_completed_by(self, later: "_Stretch") -> bool:
        """Whether `later` starts with too few ranks, and the missing ones are here."""
        first = min(later.counts)
        here, there, ranks = self.counts[first], later.counts[first], max(later.counts.values())
        # One line short is no sign: ranks that print at once garble a line now and then.
        return here > 0 and (here + there <= ranks or 2 * there <= ranks)


def split_runs(entries: Iterable[Entry], counter: Callable[[Entry], float]) -> list[list[Entry]]:
    """The entries of each run, repeats included. `counter` gives an entry's step or epoch."""
    return [apart for run in _runs(entries, counter) for apart in _false_starts_apart(run)]


def split_at_restarts(
    entries: Iterable[Entry], counter: Callable[[Entry], float]
) -> list[list[Entry]]:
    """The same for a log that may give one step twice, so that only counting back ends a run."""
    return [run.entries for run in _runs(entries, counter)]


def _runs(entries: Iterable[Entry], counter: Callable[[Entry], float]) -> list[_Stretch]:
    stretches: list[_Stretch] = []
    for entry in entries:
        number = counter(entry)
        if not stretches or not stretches[-1].takes(number, entry.rank):
            stretches.append(_Stretch())
        stretches[-1].add(entry, number)

    runs: list[_Stretch] = []
    for stretch in reversed(stretches):
        if runs and stretch.is_completed_by(runs[-1]):
            runs[-1].entries[:0] = stretch.entries
            runs[-1].counts.update(stretch.counts)
        else:
            runs.append(stretch)
    return runs[::-1]


def _false_starts_apart(run: _Stretch) -> list[list[Entry]]:
    """In 1 1 2 3 nobody repeats the 2, so the first 1 is a run that got no further."""
    first, *later = (run.counts[number] for number in sorted(run.counts))
    if len(later) < 2 or max(later) > 1 or run.ranked:
        return [run.entries]
    return [[entry] for entry in run.entries[: first - 1]] + [run.entries[first - 1 :]]


def by_step(entry: Entry) -> float:
    return entry.step or 0


def by_epoch(entry: Entry) -> float:
    return entry.epoch or 0


def first_of_each(entries: Iterable[Entry], counter: Callable[[Entry], float]) -> list[Entry]:
    """One entry for each step or epoch, in order. It stands for all ranks, so it names none."""
    firsts: dict[float, Entry] = {}
    for entry in entries:
        firsts.setdefault(counter(entry), entry).rank = None
    return [firsts[number] for number in sorted(firsts)]


def count_ranks(entries: list[Entry], counter: Callable[[Entry], float]) -> int | None:
    """How many ranks print these lines. One voice proves nothing: the rest may keep quiet."""
    most = max(Counter(map(counter, entries)).values(), default=0)
    return most if most > 1 else None


def once(entries: Iterable[Entry]) -> list[Entry]:
    """Without the entries that give the same names for the same step, epoch and rank again."""
    firsts: dict[object, Entry] = {}
    for entry in entries:
        firsts.setdefault((entry.step, entry.epoch, entry.rank, entry.names), entry)
    return list(firsts.values())
