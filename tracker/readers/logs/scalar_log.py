"""Splits scalars into launches: at a purge, at a step that goes back, and after a long wait."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from tracker.readers.logs.launches import WAITED, is_wait
from tracker.readers.logs.scalar_launch import OTHER_AXIS, ScalarLaunch, tells_of_training
from tracker.readers.logs.scalars import Scalars
from tracker.readers.logs.timeline import STEP_TIMES
from tracker.readers.logs.values import snake_case
from tracker.readers.reading import Reading

if TYPE_CHECKING:
    from numpy.typing import NDArray

# With this many steps, a name is known to set the pace, and a file can be read on from there.
STEPS_THAT_SETTLE_THE_PACE = 100
# Steps that go back more often than this come from workers that log out of order.
MOST_ROLLBACKS_PER_VALUE = 0.1


class LaunchStart(NamedTuple):
    row: int
    first_step: int | None = None
    at: int | None = None
    warning: str | None = None


@dataclass
class ScalarLog:
    rank: int | None = None
    # Processes may have written it in turn. A file that one of them holds open has no waits.
    may_wait: bool = False
    # Processes that write it at once, and each name's highest step so far.
    writers: int = 1
    highest: dict[str, int] = field(default_factory=dict)
    # The name whose values mark the steps, and how many it has marked.
    pace: str | None = None
    paced: int = 0
    launch: ScalarLaunch = field(default_factory=ScalarLaunch)

    @classmethod
    def restored(cls, state: dict[str, Any]) -> ScalarLog:
        state = copy.deepcopy(state)
        return cls(launch=ScalarLaunch(**state.pop("launch")), **state)

    def state(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def is_settled(self) -> bool:
        return self.paced >= STEPS_THAT_SETTLE_THE_PACE

    def read(self, scalars: Scalars, purges: Sequence[LaunchStart] = ()) -> list[Reading]:
        """A reading for each launch. The first continues the last of the call before."""
        if self.writers > 1:
            scalars = self._first_of_each_step(scalars)
            purges = [purge for purge in purges if purge.row == 0]
        self._choose_pace(scalars)
        marks = scalars.rows_of(self.pace)
        self.paced += len(marks)
        found = [*self._rollbacks(scalars, marks, purges), *self._waits(scalars, marks), *purges]
        starts = {0: None, **{start.row: start for start in found}}
        readings = []
        for row, end in pairwise([*sorted(starts), len(scalars)]):
            if start := starts[row]:
                if row == 0 and self.launch.first_at is not None:
                    readings.append(self.launch.reading({}))
                is_new = self.launch.first_at is not None
                self.launch = ScalarLaunch(opened_at=start.at) if is_new else self.launch
                self.launch.first_step = start.first_step
                self.launch.warnings += filter(None, [start.warning])
            readings.append(
                self.launch.reading(self.launch.add(scalars[row:end], self.pace, self.rank))
            )
        for reading in readings:
            reading.rank = self.rank
        return readings

    def _choose_pace(self, scalars: Scalars) -> None:
        """Takes the training metric with the most steps, or a logged step time."""
        import numpy as np

        if not len(scalars) or len(scalars.rows_of(self.pace)):
            return
        ordered = scalars[np.lexsort((scalars.step, scalars.name))]
        is_new = np.concatenate([[True], (np.diff(ordered.name) | np.diff(ordered.step)) != 0])
        counts = np.bincount(ordered.name[is_new], minlength=len(scalars.names)).tolist()
        present, firsts = (found.tolist() for found in np.unique(scalars.name, return_index=True))
        ends = np.searchsorted(ordered.name, present, side="right") - 1
        candidates = [
            (counts[number], top, first, name)
            for number, first, top in zip(present, firsts, ordered.step[ends].tolist(), strict=True)
            if tells_of_training(name := scalars.names[number]) and not OTHER_AXIS.search(name)
        ]
        most = max(candidates, default=[0])[0]
        if not most or (self.pace and most < STEPS_THAT_SETTLE_THE_PACE):
            return
        # Among names that are logged about as often, one with far higher steps counts samples.
        frequent = [found for found in candidates if found[0] >= 0.9 * most]
        lowest = min(top for _, top, _, _ in frequent)
        on_steps = [found for found in frequent if found[1] <= max(1.5 * lowest, lowest + 1)]
        timed = [name for *_, name in candidates if snake_case(name) in STEP_TIMES]
        self.pace = timed[0] if timed else min(on_steps, key=lambda c: (-c[0], c[2]))[3]

    def _rollbacks(
        self, scalars: Scalars, marks: NDArray[Any], purges: Sequence[LaunchStart]
    ) -> list[LaunchStart]:
        import numpy as np

        if not len(marks):
            return []
        steps = scalars.step[marks]
        before = np.concatenate([[self.launch.counter or 0], steps[:-1]])
        # A value that merely came late is followed by a step higher than any before.
        stays_back = np.concatenate([steps[1:], steps[-1:]]) <= before
        backs = ((steps < before) & stays_back & ~self.launch.starts_again(steps)).nonzero()[0]
        if len(backs) > max(3, MOST_ROLLBACKS_PER_VALUE * len(marks)):
            self.launch.warn("Its steps are out of order, so it is read as one launch.")
            return []
        purged = set(np.searchsorted(marks, [purge.row for purge in purges]).tolist())
        rows = (marks[back] for back in backs.tolist() if back not in purged)
        return [LaunchStart(first_row_of_step(scalars, row)) for row in rows]

    def _waits(self, scalars: Scalars, marks: NDArray[Any]) -> list[LaunchStart]:
        import numpy as np

        if not self.may_wait or len(marks) < 4:
            return []
        ends_in_training = scalars.where_name(tells_of_training)[1:]
        usual = float(np.median(np.diff(scalars.at[marks])))
        waits = is_wait(np.diff(scalars.at), usual, ends_in_training) & (scalars.at[:-1] > 0)
        rows = (waits.nonzero()[0] + 1).tolist()
        return [LaunchStart(row, warning=WAITED) for row in rows if row > marks[0]]

    def _first_of_each_step(self, scalars: Scalars) -> Scalars:
        import numpy as np

        self.launch.warn(
            f"{self.writers} processes wrote to it at once. Only the first value of each metric "
            "and step is kept; give each rank a folder such as rank_0 to keep them all."
        )
        is_kept = np.zeros(len(scalars), bool)
        for name in scalars.names:
            if len(rows := scalars.rows_of(name)):
                steps = np.concatenate([[self.highest.get(name, -1)], scalars.step[rows]])
                highest = np.maximum.accumulate(steps)
                is_kept[rows], self.highest[name] = np.diff(highest) > 0, int(highest[-1])
        return scalars[is_kept]


def first_row_of_step(scalars: Scalars, row: int) -> int:
    """Where the values that were logged together with this one begin."""
    others = (scalars.step[:row] != scalars.step[row]).nonzero()[0]
    return int(others[-1]) + 1 if len(others) else 0
