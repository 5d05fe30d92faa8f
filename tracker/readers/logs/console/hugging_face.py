"""The Hugging Face Trainer's console output: Python dictionaries among progress bars."""

import math
import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from tracker.readers.logs.console.blocks import Line
from tracker.readers.logs.console.grammar import Grammar
from tracker.readers.logs.entries import Entry
from tracker.readers.logs.run import LogRun
from tracker.readers.logs.trainer_history import add_history, is_summary
from tracker.readers.logs.values import NUMBER, length, time_in
from tracker.readers.source import SourceFile

RECORD = re.compile(r"\{'(?:loss|train_runtime|eval_\w+)':[^{}]*\}")
FIELD = re.compile(rf"'([^']+)': '?({NUMBER})'?(?=[,}}])")
BAR = re.compile(r"\| (\d{1,12})/(\d{1,12}) \[(?:(?:(\d{1,5}):)?(\d\d):(\d\d)<)?")
RESUMED = re.compile(
    r"(?:Continuing training from|Resuming training from .* and) global step (\d{1,12})"
)
# A bar is drawn ten times a second at most, so at these rates it lags.
FAST_RATE = re.compile(r", +(\?|\d\d+\.\d\d)it/s")
BANNER = "***** Running training *****"
PLAN = re.compile(
    r"\b(Num examples|Num Epochs|Instantaneous batch size per device|Total train batch size"
    r"|Gradient Accumulation steps|Total optimization steps|Number of trainable parameters)"
    r"[^=]* = (\d[\d,]{0,20})$"
)
PARAMETERS = {
    "Num examples": "num_examples",
    "Num Epochs": "num_train_epochs",
    "Instantaneous batch size per device": "per_device_train_batch_size",
    "Total train batch size": "global_batch_size",
    "Gradient Accumulation steps": "gradient_accumulation_steps",
    "Total optimization steps": "max_steps",
    "Number of trainable parameters": "trainable_parameters",
}
# Each rank measures these for itself, so they differ between lines that repeat each other.
OWN_TIMINGS = ("_runtime", "_per_second", "_time")


@dataclass
class _Training:
    first_line: int
    started_at: int | None = None
    params: dict[str, Any] = field(default_factory=dict)
    entries: dict[object, Entry] = field(default_factory=dict)
    closing: Entry | None = None
    reached: float = 0
    # How far each progress bar has come, by its length. Evaluation has bars of its own.
    bars: dict[int, int] = field(default_factory=dict)
    bar_length: int | None = None
    fast_rate: str | None = None
    latest: Entry | None = None
    # For each bar, the seconds that it shows, and the step to which it leapt from 0.
    elapsed_s: dict[int, int] = field(default_factory=dict)
    leaps: dict[int, int] = field(default_factory=dict)
    first_step: int | None = None
    last_bar_line: int = 0

    def is_left_by(self, entry: Entry) -> bool:
        if _identity(entry) in self.entries and not is_summary(entry):
            return False
        if "loss" in entry.names:
            return self.closing is not None or (entry.epoch or 0) < self.reached
        if self.closing and is_summary(entry):
            runtime = entry.get("train_runtime") or 0
            known = self.closing.get("train_runtime") or 0
            return not math.isclose(runtime, known, rel_tol=0.05, abs_tol=2)
        return False

    def advance(self, line: Line, step: int, total: int, seconds: int) -> None:
        """Printing a record draws its bar again, at the true step but with the rate unchanged."""
        # A bar that takes a second to move would have shown step 1, had training begun there.
        before = self.bars.pop(total, None)
        if before == 0 and step > 1 and seconds:
            self.leaps[total] = step
        self.bars[total], self.elapsed_s[total] = step, seconds
        if total == (self.bar_length or total):
            # A bar is drawn once more after a traceback, which is no progress.
            self.last_bar_line = self.last_bar_line if step == before else line.number
            rate = found[1] if (found := FAST_RATE.search(line.text)) else None
            is_redrawn = self.fast_rate == "?" or (rate and rate == self.fast_rate)
            # The bar's carriage return leaves an empty line between them.
            if self.latest and is_redrawn and line.number <= self.latest.line + 2:
                self.latest.step = step
            self.fast_rate, self.latest = rate, None

    def successor(self, line: Line) -> "_Training":
        return _Training(line.number, bars=dict(self.bars), leaps=dict(self.leaps))

    def add(self, entry: Entry) -> None:
        if self.bar_length is None and self.bars:
            self.bar_length = self.params.get("max_steps") or next(reversed(self.bars))
        entry.step = self.bars.get(self.bar_length or 0)
        if self.entries.setdefault(_identity(entry), entry) is entry:
            self.latest = entry
            self.closing = self.closing or (entry if is_summary(entry) else None)
            self.reached = max(self.reached, entry.epoch or 0)


def _identity(entry: Entry) -> object:
    shared = [
        v for n, v in zip(entry.names, entry.values, strict=True) if not n.endswith(OWN_TIMINGS)
    ]
    return entry.epoch, entry.names, is_summary(entry) or repr(shared)


class HuggingFace(Grammar):
    triggers = ("{'loss'", "{'eval_", "{'train_runtime'", "%|", "global step", BANNER, *PARAMETERS)
    ends_at_kill = True

    def __init__(self, source: SourceFile) -> None:
        super().__init__(source)
        self._trainings = [_Training(0)]

    def hear(self, line: Line) -> None:
        if BANNER in line.text:
            if self._trainings[-1].entries or not self._trainings[-1].first_line:
                self._trainings.append(_Training(line.number, time_in(line.text)))
        elif found := PLAN.search(line.text):
            if not self._trainings[-1].entries:
                params = self._trainings[-1].params
                params.setdefault(PARAMETERS[found[1]], int(found[2].replace(",", "")))
        elif found := BAR.search(line.text):
            step, total, hours, minutes, seconds = (int(part or 0) for part in found.groups())
            self._hear_bar(line, step, total, 3600 * hours + 60 * minutes + seconds)
        elif found := RESUMED.search(line.text):
            self._trainings[-1].first_step = self._trainings[-1].first_step or int(found[1]) + 1
        for record in RECORD.findall(line.text):
            self._hear_record(line, {name: float(v) for name, v in FIELD.findall(record)})

    def _hear_bar(self, line: Line, step: int, total: int, seconds: int) -> None:
        training = self._trainings[-1]
        is_drawn_anew = step == 0 and total == training.bar_length and training.bars.get(total)
        if (
            is_drawn_anew
            and not training.closing
            and training.entries
            and line.text.startswith("0%")
        ):
            self._trainings.append(_Training(line.number))
        self._trainings[-1].advance(line, step, total, seconds)

    def _hear_record(self, line: Line, values: dict[str, float]) -> None:
        epoch = length(values.pop("epoch", None))
        if epoch is None and "train_runtime" not in values:
            return
        entry = Entry(values, line=line.number, epoch=epoch)
        if self._trainings[-1].is_left_by(entry):
            self._trainings.append(self._trainings[-1].successor(line))
        self._trainings[-1].add(entry)

    def is_whole(self, text: str) -> bool:
        return not PLAN.search(text) and not RESUMED.search(text)

    def runs(self) -> list[LogRun]:
        return [
            _run_of(each)
            for each in self._trainings
            if each.entries or each.params.get("max_steps")
        ]


def _run_of(training: _Training) -> LogRun:
    entries, params = list(training.entries.values()), training.params
    lines = [entry.line for entry in entries] or [training.first_line]
    run = LogRun("hugging-face", training.first_line or lines[0], lines[-1], clock="local")
    run.facts.params, run.facts.started_at = params, training.started_at
    run.facts.status = "finished" if training.closing else "incomplete"
    _drop_stale_steps(entries)
    bar = training.bar_length or params.get("max_steps") or 0
    if training.closing:
        run.last_step = training.closing.step or params.get("max_steps")
    else:
        # A crash follows the last bar, and no step that the bar counts is lost to buffering.
        run.last_step = training.bars.get(bar) or None
        run.last_line = max(run.last_line, training.last_bar_line if run.last_step else 0)
    run.first_step = training.first_step or training.leaps.get(bar) or _first_by_records(entries)
    if not run.first_step and not training.closing and "max_steps" in params:
        run.first_step = 1
    add_history(run, entries, training.reached, bar or None, training.elapsed_s.get(bar))
    per_rank = params.get("per_device_train_batch_size", 0)
    if per_rank := per_rank * params.get("gradient_accumulation_steps", 1):
        run.facts.ranks = params.get("global_batch_size", 0) // per_rank or None
    return run


def _first_by_records(entries: list[Entry]) -> int | None:
    """Losses are logged at even intervals, so a launch began within one of its first."""
    steps = [entry.step for entry in entries if "loss" in entry.names and entry.step][:2]
    if len(steps) < 2:
        return None
    # A bar that lags can make the first interval seem a little longer than the second.
    interval = steps[1] - steps[0]
    return steps[0] - interval + 1 if steps[0] >= 2 * interval else 1


def _drop_stale_steps(entries: list[Entry]) -> None:
    """Buffered output arrives long after its bar, and then the bars say nothing about it."""
    steps = [entry.step or 0 for entry in entries if "loss" in entry.names]
    if any(later <= earlier for earlier, later in pairwise(steps)):
        for entry in entries:
            entry.step = None
