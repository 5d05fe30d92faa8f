"""Works out when each step began and how long it took, from the lines that report on them."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracker import limits
from tracker.readers.logs.columns import (
    US_PER_S,
    Column,
    as_arrow,
    as_integers,
    as_nanoseconds,
    carried_forward,
)
from tracker.readers.logs.console.stamps import DAY_US

# More than three years is damage.
_LONGEST_S = 10**8
# A step that is this much slower than the one before it also evaluated or saved.
_UNUSUAL = 1.5


class Reports(NamedTuple):
    """Lines in the order of their steps. Each covers the steps since the one before."""

    step: Column
    epoch: Column
    # The seconds for each step, and the seconds since the start, as far as the line says.
    step_s: Column
    elapsed_s: Column
    # In microseconds: its date and time, and its time of day where the date is not sure.
    at: Column
    time_of_day: Column


@dataclass
class StepTimer:
    """Its fields are what a bookmark keeps. Moments are in microseconds."""

    times_one_step: bool = False
    ignores_elapsed: bool = False
    first_step: int = 1
    # Of the latest report, or of the start of training before there is one.
    step: int = 0
    interval: int = 0
    step_s: float | None = None
    elapsed_s: float | None = None
    at: float | None = None
    time_of_day: float | None = None
    # The end of the latest step: `at`, or for lines without dates the start and the steps' sum.
    ended_at: float | None = None
    started_at: float | None = None
    timed_us: float = 0
    timed_steps: int = 0
    # By the times of day, which unlike the steps' sum take in evaluations and saves.
    by_clock_us: float = 0
    # For each epoch, its start and the sum of its steps.
    epochs: dict[str, list[Any]] = field(default_factory=dict)

    def add(self, reports: Reports) -> tuple[Any, Column]:
        """Rows of `logged_steps`, and the moment at which each report's last step ended."""
        import numpy as np

        covered = np.diff(reports.step, prepend=self.step).clip(0)
        usual, last = self._lengths(reports, covered)
        spent = np.round((usual * (covered - 1) + last) * US_PER_S)
        spent[(covered == 0) | (spent > _LONGEST_S * US_PER_S)] = np.nan
        chained = _number(self.ended_at) + np.cumsum(np.where(covered > 0, spent, 0))
        is_chained = self.at is None and np.isnan(reports.at).cumprod() > 0
        ended = np.where(is_chained, chained, reports.at)

        self.step, self.interval = int(max(reports.step[-1], self.step)), int(covered[-1])
        self.ended_at = _known(carried_forward(ended, _number(self.ended_at))[-1])
        self.at = _known(carried_forward(reports.at, _number(self.at))[-1])
        self.time_of_day = _known(reports.time_of_day[-1])
        if self.started_at is None and np.isfinite(ended).any():
            self.started_at = float(np.nanmin(ended - np.nan_to_num(spent)))
        self.timed_us += float(np.nansum(spent))
        self._add_epochs(reports.epoch, ended - spent, spent)

        counts = np.where(np.isnan(last), 0, covered)
        fits = self.timed_steps + np.cumsum(counts) <= limits.LOGGED_STEPS
        self.timed_steps += int(counts.sum())
        counts = (counts * fits * np.isfinite(spent)).astype(np.int64)
        return _step_table(reports, counts, usual, last, ended), ended

    def _lengths(self, reports: Reports, covered: Column) -> tuple[Column, Column]:
        """The seconds for most of each report's steps, and for its last."""
        import numpy as np

        elapsed = np.append(_number(self.elapsed_s), reports.elapsed_s)
        # Some trainers reset their running total once they are warmed up.
        by_total = np.where(np.diff(elapsed) < 0, reports.elapsed_s, np.diff(elapsed))
        start = _number(self.ended_at if self.at is None else self.at)
        by_date = np.diff(reports.at, prepend=start) / US_PER_S
        by_clock = np.diff(reports.time_of_day, prepend=_number(self.time_of_day))
        # Across midnight; a small step back is another rank's clock.
        by_clock = np.where(by_clock < -DAY_US / 2, by_clock + DAY_US, by_clock) / US_PER_S
        self.by_clock_us += float(np.nansum(np.round(_sound(by_clock) * US_PER_S)))
        last = _sound(reports.step_s)
        for seconds in (by_total, by_date, by_clock)[self.ignores_elapsed :]:
            last = np.where(np.isnan(last), _sound(seconds) / covered.clip(1), last)

        usual = last = last.round(9)
        if self.times_one_step:
            before = np.append(_number(self.step_s), last[:-1])
            usual = np.where(last > _UNUSUAL * before, before, last)
        self.step_s, self.elapsed_s = _known(last[-1]), _known(elapsed[-1])
        return usual, last

    def _add_epochs(self, epoch: Column, started: Column, spent: Column) -> None:
        import numpy as np

        for number in np.unique(epoch[np.isfinite(epoch)]).tolist():
            if number % 1:
                # Fractions measure progress; they do not name epochs.
                self.epochs = {"fractions": [None, None]}
            if "fractions" in self.epochs:
                return
            own = epoch == number
            totals = self.epochs.setdefault(str(int(number)), [_known(started[own][0]), 0])
            totals[1] = _known(_number(totals[1]) + spent[own].sum())


def _step_table(
    reports: Reports, counts: Column, usual: Column, last: Column, ended: Column
) -> Any:
    import numpy as np
    import pyarrow as pa

    report = np.repeat(np.arange(len(counts)), counts)
    # 0 for a report's last step, 1 for the one before it.
    from_end = np.cumsum(counts)[report] - np.arange(len(report)) - 1
    before_end = np.round((from_end * usual[report] + last[report]) * US_PER_S)
    epoch = np.where(reports.epoch % 1 == 0, reports.epoch, np.nan)
    columns = {
        "step": as_integers(reports.step[report] - from_end),
        "epoch": as_integers(epoch[report]),
        "started_at": as_nanoseconds(ended[report] - before_end),
        "duration_s": as_arrow(np.where(from_end == 0, last[report], usual[report])),
    }
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _sound(seconds: Column) -> Column:
    import numpy as np

    return np.where((seconds >= 0) & (seconds < _LONGEST_S), seconds, np.nan)


def _number(value: float | None) -> float:
    return math.nan if value is None else value


def _known(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
