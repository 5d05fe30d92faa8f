"""The Hugging Face Trainer's console output: Python dictionaries among progress bars."""

import math
import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from tracker.readers.logs.console.grammar import Grammar, Line
from tracker.readers.logs.entries import Entry
from tracker.readers.logs.run import LogRun
from tracker.readers.logs.trainer_history import add_history, closing_entry
from tracker.readers.logs.values import NUMBER, length, time_in
from tracker.readers.source import SourceFile

RECORD = re.compile(r"\{'(?:loss|train_runtime|eval_\w+)':[^{}]*\}")
FIELD = re.compile(rf"'([^']+)': '?({NUMBER})'?(?=[,}}])")
BAR = re.compile(r"\| (\d{1,12})/(\d{1,12}) \[")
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

    def is_left_by(self, entry: Entry) -> bool:
        if _identity(entry) in self.entries and "train_runtime" not in entry.names:
            return False
        if "loss" in entry.names:
            return self.closing is not None or (entry.epoch or 0) < self.reached
        if self.closing and (runtime := entry.get("train_runtime")) is not None:
            known = self.closing.get("train_runtime") or 0
            return not math.isclose(runtime, known, rel_tol=0.05, abs_tol=2)
        return False

    def advance(self, line: Line, step: int, total: int) -> None:
        """Printing a record draws its bar again, at the true step but with the rate unchanged."""
        self.bars.pop(total, None)
        self.bars[total] = step
        if total == (self.bar_length or total):
            rate = found[1] if (found := FAST_RATE.search(line.text)) else None
            is_redrawn = self.fast_rate == "?" or (rate and rate == self.fast_rate)
            # The bar's carriage return leaves an empty line between them.
            if self.latest and is_redrawn and line.number <= self.latest.line + 2:
                self.latest.step = step
            self.fast_rate, self.latest = rate, None

    def add(self, entry: Entry) -> None:
        if self.bar_length is None and self.bars:
            self.bar_length = self.params.get("max_steps") or next(reversed(self.bars))
        entry.step = self.bars.get(self.bar_length or 0)
        if self.entries.setdefault(_identity(entry), entry) is entry:
            self.latest = entry
            self.closing = self.closing or closing_entry([entry])
            self.reached = max(self.reached, entry.epoch or 0)


def _identity(entry: Entry) -> object:
    shared = [
        v for n, v in zip(entry.names, entry.values, strict=True) if not n.endswith(OWN_TIMINGS)
    ]
    return entry.epoch, entry.names, "train_runtime" in entry.names or repr(shared)


class HuggingFace(Grammar):
    triggers = ("{'loss'", "{'eval_", "{'train_runtime'", "%|", BANNER, *PARAMETERS)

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
            self._trainings[-1].advance(line, int(found[1]), int(found[2]))
        for record in RECORD.findall(line.text):
            self._hear_record(line, {name: float(v) for name, v in FIELD.findall(record)})

    def _hear_record(self, line: Line, values: dict[str, float]) -> None:
        epoch = length(values.pop("epoch", None))
        if epoch is None and "train_runtime" not in values:
            return
        entry = Entry(values, line=line.number, epoch=epoch)
        if self._trainings[-1].is_left_by(entry):
            self._trainings.append(_Training(line.number, bars=self._trainings[-1].bars))
        self._trainings[-1].add(entry)

    def is_whole(self, text: str) -> bool:
        return not PLAN.search(text)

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
    steps = (training.closing and training.closing.step) or params.get("max_steps")
    add_history(run, entries, training.reached, steps)
    per_rank = params.get("per_device_train_batch_size", 0)
    if per_rank := per_rank * params.get("gradient_accumulation_steps", 1):
        run.facts.ranks = params.get("global_batch_size", 0) // per_rank or None
    return run


def _drop_stale_steps(entries: list[Entry]) -> None:
    """Buffered output arrives long after its bar, and then the bars say nothing about it."""
    steps = [entry.step or 0 for entry in entries if "loss" in entry.names]
    if any(later <= earlier for earlier, later in pairwise(steps)):
        for entry in entries:
            entry.step = None
