"""Reads logs that print a line of names and values for each step, a block at a time."""

import math
from typing import Any, NamedTuple

from tracker.readers.logs.columns import US_PER_S, Column, carried_forward, is_new_high
from tracker.readers.logs.console.blocks import Block, Line, Shape
from tracker.readers.logs.console.descriptions import MEANINGS, Description, Meaning
from tracker.readers.logs.console.endings import MESSAGE_CHARACTERS, TORCHRUN_FAILURE, Ending
from tracker.readers.logs.console.launch import Launch, Setup
from tracker.readers.logs.console.layouts import Columns, FieldValues, Layouts, Statement
from tracker.readers.logs.console.pairs import is_in_milliseconds
from tracker.readers.logs.console.restarts import RECENT_LINES, first_restart
from tracker.readers.logs.console.stamps import DAY_US, Kind, Stamps
from tracker.readers.logs.console.statements import add_groups, groups_in, search, statement_in
from tracker.readers.logs.console.step_timer import Reports, StepTimer
from tracker.readers.logs.run import LogRun
from tracker.readers.logs.values import seconds_in, whole_number

# Ranks print a start line within this time of each other.
SAME_START_US = 1800 * US_PER_S


class TimedBlock(NamedTuple):
    """A block with what has been worked out for its rows. Times are in microseconds."""

    block: Block
    columns: Columns | None
    at: Column
    time_of_day: Column
    is_utc: Column

    def time_at(self, line: int) -> float | None:
        at = float(self.at[line - self.block.first_line])
        return None if math.isnan(at) else at


class StepLines:
    """Follows one format through a file. It can stop at a bookmark and carry on from it.

    Step lines and value lines are read in columns. The few others that matter, the `notes`, are
    heard one by one.
    """

    # With fewer step lines, and no start line, a launch is a chance match.
    fewest_reports = 1

    def __init__(self, description: Description) -> None:
        self.description, self.name = description, description.name
        self.launches = [self._new_launch()]
        # What has been said since the last step. It belongs to the launch that steps next.
        self.setup = Setup()
        self._layouts = Layouts()
        self._meanings: dict[str, Meaning] = {
            name: meaning for meaning in MEANINGS for name in description.fields.get(meaning, ())
        }
        self._notes = description.notes()
        self._is_note: dict[bytes, bool] = {}
        # The lines of the steps that were just read, and the end of the one before and of each.
        self._step_ends: tuple[Column, Column] = (None, None)

    @property
    def launch(self) -> Launch:
        return self.launches[-1]

    @property
    def has_steps(self) -> bool:
        return any(launch.reports >= self.fewest_reports for launch in self.launches)

    @property
    def can_pause(self) -> bool:
        """Until its second step line, what follows can change a launch's rows and its start."""
        return self.launch.reports >= max(self.fewest_reports, 2)

    def state(self) -> dict[str, Any]:
        return {"launch": self.launch.state(), "setup": self.setup.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.launches, self.setup = [Launch.restored(state["launch"])], Setup(**state["setup"])

    def shapes_in(self, block: Block) -> list[Shape]:
        return block.shapes_holding(self.description.words)

    def statement_in(self, line: Line) -> Statement | None:
        return statement_in(line, self.description)

    def is_whole(self, line: Line) -> bool:
        """Whether a last line without a newline can be trusted not to stop inside a value."""
        if self.statement_in(line):
            return line.text.endswith(("}", "]", ")", "|", "%", "ms", "iB"))
        return not line.text[-1:].isdigit()

    def read(self, block: Block, stamps: Stamps, endings: list[Ending]) -> None:
        import numpy as np

        shapes = self.shapes_in(block)
        if not shapes and not endings:
            return
        columns = self._layouts.columns(block, shapes, self.statement_in)
        is_dated = np.isin(stamps.kind, (Kind.LOCAL, Kind.UTC))
        is_dated |= (stamps.kind == Kind.YEAR_LAST) & self.description.month_first
        at = np.where(is_dated, stamps.at, np.nan)
        timed = TimedBlock(block, columns, at, stamps.at % DAY_US, stamps.kind == Kind.UTC)
        if columns:
            self.number_steps(columns)
            columns.is_step[np.isnan(columns.counters["step"])] = False

        notes = list(block.lines_of([shape for shape in shapes if self._has_note(block, shape)]))
        turns: list[tuple[int, Line | Ending]] = [(e.line, e) for e in endings if e.is_fatal]
        turns += [(line.number, line) for line in notes if self._start_kind(line)]
        begin, heard = block.first_line, 0
        for number, turn in [*sorted(turns, key=lambda t: t[0]), (begin + len(block), None)]:
            first = heard
            while heard < len(notes) and notes[heard].number < number:
                heard += 1
            self._read_stretch(timed, begin, number, notes[first:heard])
            begin = number
            if isinstance(turn, Ending):
                self._hear_ending(turn, timed.time_at(number))
            elif turn:
                self._hear_start(turn, timed.time_at(number))

    def runs(self) -> list[LogRun]:
        self._close()
        counted = [each for each in self.launches if each.reports >= self.fewest_reports]
        launches = [
            each
            for each in self.launches
            if each.reports >= self.fewest_reports
            or (each.starts and (counted or self.is_known_by_start(each)))
        ]
        return [self.run_of(launch) for launch in launches]

    def run_of(self, launch: Launch) -> LogRun:
        return launch.as_run(self.description)

    def is_known_by_start(self, launch: Launch) -> bool:
        """Whether a launch that never stepped shows by itself that the file has this format."""
        meant_to_train = "training" in launch.starts or launch.has_crashed
        return meant_to_train and (len(launch.starts) > 1 or len(launch.setup.params) > 1)

    def number_steps(self, columns: Columns) -> None:
        """Numbers steps on across epochs, where the lines count within them."""
        import numpy as np

        counters = columns.counters
        within = (counters["epoch"] - 1) * counters["batches"] + counters["batch"]
        np.copyto(counters["step"], within, where=np.isnan(counters["step"]) & (within >= 0))

    def is_note(self, line: Line) -> bool:
        return any(search(pattern, line) for pattern in self._notes)

    def hear_note(self, line: Line, at: float | None) -> None:
        """Hears a note that may set a launch up."""
        add_groups(self.setup, groups_in(line, self._notes))
        if search(self.description.training_starts, line) and self.setup.training_at is None:
            self.setup.training_at = at

    def hear_after_steps(self, line: Line, at: float | None) -> None:
        """Hears a note again, once the steps before it are in."""
        about, launch = self.description, self.launch
        if search(about.finished, line):
            launch.status = "finished"
            if at is not None:
                launch.latest.setdefault("trained_at", at)
        elif search(about.failed, line):
            launch.status, launch.cause = "failed", "error"
            launch.message = line.text[:MESSAGE_CHARACTERS]
        elif search(about.save_starts, line):
            launch.saves.begin(at, self.last_step_end(line))
        elif search(about.save_ends, line):
            launch.saves.end(at, self.last_step_end(line))
        groups = groups_in(line, self._notes)
        if at is not None and (seconds := seconds_in(groups.get("checkpoint_s"))):
            launch.saves.add(at - round(seconds * US_PER_S), at)
        if step := whole_number(groups.get("saved_step")):
            launch.saves.step = step

    def last_step_end(self, line: Line) -> float | None:
        """When the last step before a line ended. For `hear_after_steps`."""
        lines, ends = self._step_ends
        end = ends[lines.searchsorted(line.number)]
        return None if math.isnan(end) else float(end)

    def first_step_of(self, launch: Launch, reports: Reports) -> int:
        """A launch may have resumed, so its first line covers one interval at most."""
        first, stated = int(reports.step[0]), launch.setup.first_step
        interval = whole_number(launch.setup.params.get("log_interval"))
        if first == 0:
            # Some count from 0. For others, step 0 is the state before training.
            return 0 if reports.step_s[0] > 0 else 1
        if stated is not None and first - (interval or first) < stated <= first + 1:
            return stated
        if not interval or interval < 0:
            interval = int(reports.step[1]) - first if len(reports.step) > 1 else first
        since_start_s = (reports.at[0] - (launch.setup.training_at or math.nan)) / US_PER_S
        if 0 <= since_start_s + 2 < min(first, interval) * reports.step_s[0] / 2:
            # There was no time for that many.
            return first - max(round(since_start_s / reports.step_s[0]), 1) + 1
        if first <= interval:
            return 1
        is_regular = first % interval == 0 and not self.description.times_one_step
        return first - interval + 1 if is_regular else first

    def correct_first_reports(self, launch: Launch, reports: Reports) -> None:
        """For trainers whose first lines are not what they seem."""

    def _new_launch(self) -> Launch:
        return Launch(timer=StepTimer(self.description.times_one_step))

    def _has_note(self, block: Block, shape: Shape) -> bool:
        if len(self._is_note) > Layouts.MOST_REMEMBERED:
            self._is_note.clear()
        if (key := block.shapes[shape]) not in self._is_note:
            self._is_note[key] = self.is_note(block.example(shape))
        return self._is_note[key]

    def _start_kind(self, line: Line) -> str | None:
        if search(self.description.training_starts, line):
            return "training"
        kinds = (str(n) for n, start in enumerate(self.description.starts) if search(start, line))
        return next(kinds, None)

    def _hear_start(self, line: Line, at: float | None) -> None:
        launch, kind = self.launch, self._start_kind(line)
        assert kind
        if launch.reports:
            # Another rank's output may arrive late.
            is_new = at is None or at > launch.latest.get("at", 0)
        elif kind in launch.starts:
            waited = (at or 0) - (launch.starts[kind] or at or 0)
            has_trained = "training" in launch.starts and kind != "training" and at is None
            is_new = launch.has_crashed or has_trained or waited > SAME_START_US
        else:
            is_new = False
        if is_new:
            self._begin_launch()
        launch = self.launch
        if not launch.reports and kind not in launch.starts:
            launch.starts[kind], launch.has_crashed, launch.killed_at = at, False, None
            launch.first_line, launch.last_line = launch.first_line or line.number, line.number

    def _hear_ending(self, ending: Ending, at: float | None) -> None:
        self.launch.has_crashed = True
        if ending.is_kill and self.launch.killed_at is None:
            self.launch.killed_at = at or 0
        elif TORCHRUN_FAILURE in ending.message:
            self.launch.killed_at = 0

    def _begin_launch(self) -> None:
        self._close()
        self.launches.append(self._new_launch())

    def _close(self) -> None:
        launch = self.launch
        if launch.waiting:
            self._time(launch.waiting, is_last=True)
        if not launch.reports and launch.starts:
            launch.setup, self.setup = self.setup, Setup()

    def _read_stretch(self, timed: TimedBlock, begin: int, end: int, notes: list[Line]) -> None:
        """Reads the lines from `begin` up to `end`, among which no start line or ending lies."""
        import numpy as np

        offset = timed.block.first_line
        while begin < end:
            rows = np.arange(0)
            if timed.columns:
                rows = np.flatnonzero(timed.columns.is_step[begin - offset : end - offset])
                rows += begin - offset
            restart = self._first_restart(timed, rows)
            until = end if restart is None else int(rows[restart]) + offset
            rows, own = rows[:restart], [note for note in notes if begin <= note.number < until]
            first_step_line = rows[0] + offset if len(rows) else until
            for note in own:
                if note.number <= first_step_line:
                    self.hear_note(note, timed.time_at(note.number))
            self._add_rows(timed, begin - offset, until - offset, rows)
            last_step_line = rows[-1] + offset if len(rows) else until
            for note in own:
                if note.number > last_step_line:
                    self.hear_note(note, timed.time_at(note.number))
                self.hear_after_steps(note, timed.time_at(note.number))
            if restart is not None:
                self._begin_launch()
            begin = until

    def _first_restart(self, timed: TimedBlock, rows: Column) -> int | None:
        if not (timed.columns and len(rows)):
            return None
        steps = timed.columns.counters["step"][rows]
        return first_restart(self.launch, steps, timed.block.ranks[rows], timed.at[rows])

    def _add_rows(self, timed: TimedBlock, begin: int, end: int, rows: Column) -> None:
        import numpy as np

        launch, columns = self.launch, timed.columns
        ended_before = launch.timer.ended_at if launch.reports else self.setup.training_at
        self._step_ends = rows[:0], np.array([ended_before], float)
        if not columns:
            return
        series = {name: each.within(begin, end) for name, each in columns.series.items()}
        series = {name: each for name, each in series.items() if len(each.rows)}
        for name in series.keys() & self.description.never_negative:
            is_known = ~(series[name].values < 0)
            series[name] = FieldValues(series[name].rows[is_known], series[name].values[is_known])
        if series:
            places = self._places(timed, begin, end)
            shifted = {name: (each.rows - begin, each.values) for name, each in series.items()}
            self.add_metrics(shifted, places)
        if len(rows):
            self._add_steps(timed, rows, series)

    def add_metrics(self, series: dict[str, Any], places: dict[str, Column]) -> None:
        self.launch.add_metrics(series, places, self._meanings)

    def _places(self, timed: TimedBlock, begin: int, end: int) -> dict[str, Column]:
        """For each row, its own step, epoch and time, else those of the latest step line."""
        import numpy as np

        assert timed.columns
        is_step, counters = timed.columns.is_step[begin:end], timed.columns.counters
        places = {"rank": np.full(end - begin, np.nan)}
        for name, own in (
            ("step", counters["step"]),
            ("epoch", counters["epoch"]),
            ("at", timed.at),
        ):
            stepped = np.where(is_step, own[begin:end], np.nan)
            latest = carried_forward(stepped, self.launch.latest.get(name, np.nan))
            places[name] = np.where(np.isnan(own[begin:end]), latest, own[begin:end])
        return places

    def _add_steps(self, timed: TimedBlock, rows: Column, series: dict[str, FieldValues]) -> None:
        import numpy as np

        assert timed.columns
        launch, counters, offset = self.launch, timed.columns.counters, timed.block.first_line
        steps = counters["step"][rows]
        if not launch.reports:
            launch.setup, launch.is_utc = self.setup, bool(timed.is_utc[rows[0]])
            launch.first_line = launch.first_line or int(rows[0]) + offset
        self.setup = Setup()
        launch.last_line = int(rows[-1]) + offset
        launch.has_crashed = False
        launch.recent_steps = (launch.recent_steps + steps.tolist())[-RECENT_LINES:]
        launch.recent_ranks = (launch.recent_ranks + timed.block.ranks[rows].tolist())[
            -RECENT_LINES:
        ]
        for name, column in (*counters.items(), ("at", timed.at)):
            if len(known := column[rows][np.isfinite(column[rows])]):
                launch.latest[name] = float(known[-1])

        highest = launch.latest.get("highest", -1)
        launch.latest["highest"] = max(highest, float(steps.max()))
        if not len(rows := rows[is_new_high(steps, highest)]):
            return
        launch.reports += len(rows)
        reports = Reports(
            counters["step"][rows],
            counters["epoch"][rows],
            self._seconds("step_time", series, rows),
            self._seconds("elapsed", series, rows),
            timed.at[rows],
            timed.time_of_day[rows],
        )
        ends = self._time(reports)[-len(rows) :]
        self._step_ends = rows + offset, np.append(self._step_ends[1], ends)

    def _seconds(self, meaning: Meaning, series: dict[str, FieldValues], rows: Column) -> Column:
        import numpy as np

        seconds = np.full(len(rows), np.nan)
        for name in reversed(self.description.fields.get(meaning, ())):
            if name in series:
                _, here, there = np.intersect1d(rows, series[name].rows, True, True)
                seconds[here] = series[name].values[there] / 1000 ** is_in_milliseconds(name)
        return seconds

    def _time(self, reports: Reports, is_last: bool = False) -> Column:
        """Passes reports to the launch's timer, and returns when each ended."""
        import numpy as np

        launch, timer = self.launch, self.launch.timer
        is_first = launch.waiting is not None or launch.reports == len(reports.step)
        if launch.waiting and not is_last:
            reports = Reports(*map(np.append, launch.waiting, reports))
        launch.waiting = None
        if is_first and len(reports.step) == 1 and not is_last:
            launch.waiting = reports
            return reports.at
        if is_first:
            timer.first_step = self.first_step_of(launch, reports)
            timer.step, timer.ended_at = timer.first_step - 1, launch.setup.training_at
            timer.elapsed_s = 0 if timer.first_step <= 1 else None
            self.correct_first_reports(launch, reports)
        table, ends = timer.add(reports)
        launch.step_tables.append(table)
        return ends
