"""The times at which a launch waited for its checkpoints to be saved."""

from dataclasses import dataclass, field
from typing import Any

from tracker.readers.logs.columns import US_PER_S


@dataclass
class Saves:
    """Moments are in microseconds. `step_end` is when the last step before the line ended."""

    # Each is a start and an end, which is None until the log gives it.
    times: list[list[Any]] = field(default_factory=list)
    # The step of the latest, which may lie past the last step line.
    step: int = 0

    def add(self, start: float, end: float) -> None:
        # Other ranks report the same save.
        if not self.times or start >= (self.times[-1][1] or 0):
            self.times.append([start, end])

    def begin(self, at: float | None, step_end: float | None) -> None:
        is_under_way = self._follows(step_end) and self.times[-1][1] is None
        if (start := at or step_end) and not is_under_way:
            self.times.append([start, None])

    def end(self, at: float | None, step_end: float | None) -> None:
        """An asynchronous save ends after further steps, and held nothing up for so long."""
        if at and self._follows(step_end) and at >= self.times[-1][0]:
            self.times[-1][1] = self.times[-1][1] or at

    def took(self, seconds: float, step_end: float | None) -> None:
        if not self._follows(step_end):
            self.begin(None, step_end)
        if self._follows(step_end):
            self.times[-1][1] = self.times[-1][0] + round(seconds * US_PER_S)

    def _follows(self, step_end: float | None) -> bool:
        """Whether no step has ended since the latest save began."""
        return bool(self.times) and self.times[-1][0] >= (step_end or 0)
