"""The rows of a W&B run's history, as scalars."""

from dataclasses import dataclass, field

from tracker.readers.history.wandb_run import COUNTERS
from tracker.readers.logs.scalars import Scalars
from tracker.readers.logs.values import whole_number


@dataclass
class HistoryRows:
    # The trainer's counter, once one has been logged, and the latest step.
    counter: str | None = None
    step: int = 0
    _names: list[str] = field(default_factory=list)
    _steps: list[int] = field(default_factory=list)
    _times: list[float] = field(default_factory=list)
    _values: list[float] = field(default_factory=list)

    def add(self, row: dict[str, float]) -> None:
        if self.counter is None and (counter := next(filter(row.__contains__, COUNTERS), None)):
            self.counter = counter
        step = whole_number(row.get(self.counter or "_step"))
        self.step = self.step if step is None else step
        names = [name for name in row if not name.startswith("_")]
        self._names += names
        self._values += map(row.__getitem__, names)
        self._steps += [self.step] * len(names)
        self._times += [row.get("_timestamp", 0)] * len(names)

    def scalars(self) -> Scalars:
        return Scalars.of(self._names, self._steps, self._times, self._values)
