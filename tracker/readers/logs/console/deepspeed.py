"""DeepSpeed's own progress lines: `step=10, skipped=0`, the throughput timer and the pipeline's."""

import re
from typing import Any

from tracker.readers.logs.console.blocks import Line
from tracker.readers.logs.console.grammar import Grammar, preceding
from tracker.readers.logs.console.layouts import Statement
from tracker.readers.logs.console.pairs import Pair, plain_number
from tracker.readers.logs.entries import Entry
from tracker.readers.logs.repeats import by_step, once, split_runs
from tracker.readers.logs.run import LogRun, steps_between, steps_reported
from tracker.readers.logs.values import (
    NUMBER,
    parameter,
    seconds_in,
    snake_case,
    time_in,
    whole_number,
)
from tracker.readers.source import SourceFile

ENGINE = re.compile(
    rf"\bstep=(?P<step>\d{{1,12}}), skipped=(?P<skipped_steps>\d+), "
    rf"lr=\[(?P<learning_rate>{NUMBER})[],]"
)
TIMER = re.compile(r"(?:global_step=|\b\d+/)(?P<step>\d{1,12}), (?=\w*SamplesPerSec=)")
TIMER_FIELD = re.compile(rf"(\w+)=(?P<value>{NUMBER})")
PIPELINE = re.compile(r"\bsteps: (?P<step>\d{1,12}) (?=.*iter time \(s\):)")
PIPELINE_FIELD = re.compile(rf"([A-Za-z][\w /()]*): (?P<value>{NUMBER})")
SETTING = re.compile(r"config\.py:\d+:print\]\s+(\w+) \.{2,} ?(.*)")

# Prefixed, since the timer's throughput can differ tenfold from the trainer's own.
TIMER_NAMES = {
    "SamplesPerSec": "deepspeed_samples_per_s",
    "RunningAvgSamplesPerSec": "deepspeed_samples_per_s",
    "CurrSamplesPerSec": "deepspeed_current_samples_per_s",
    "MemAllocated": "memory_allocated_gb",
    "MaxMemAllocated": "memory_max_allocated_gb",
}
SETTINGS = {
    "train_batch_size",
    "train_micro_batch_size_per_gpu",
    "gradient_accumulation_steps",
    "zero_optimization_stage",
    "world_size",
}


class DeepSpeed(Grammar):
    triggers = (", skipped=", "SamplesPerSec=", "iter time (s):", ":print]")

    def __init__(self, source: SourceFile) -> None:
        super().__init__(source)
        self._steps: list[Entry] = []
        self._timers: list[Entry] = []
        self._settings: list[tuple[int, tuple[str, Any]]] = []

    def hear(self, line: Line) -> None:
        if said := deepspeed_statement(line):
            values = {pair.name: pair.quantity.value for pair in said.pairs}
            step, at = int(said.counters["step"].value), time_in(line.text)
            seconds = seconds_in(values.get("iter_time_s"))
            entry = Entry(values, line=line.number, step=step, at=at, seconds=seconds)
            (self._steps if said.is_step else self._timers).append(entry)
        elif setting := deepspeed_setting(line):
            self._settings.append((line.number, setting))

    def is_whole(self, text: str) -> bool:
        return re.search(r"(\]|GB|samples/sec: \d+\.\d{3})$", text) is not None

    def runs(self) -> list[LogRun]:
        # The old timer counts microbatches, so it marks runs out only where nothing else does.
        groups = split_runs(self._steps or self._timers, by_step)
        runs = [_run_of(entries) for entries in groups]
        if not runs:
            return []
        if self._steps:
            self._add_timers(runs)
        for run, settings in zip(runs, preceding(runs, self._settings), strict=True):
            facts = run.facts
            facts.params = dict(settings)
            facts.ranks = whole_number(facts.params.pop("world_size", None))
            batch = whole_number(facts.params.get("train_batch_size")) or 0
            trained: float = sum(steps.covered for steps in run.steps)
            if run.first_step:
                trained = max(map(by_step, run.entries)) - run.first_step + 1
                run.samples_before = batch * (run.first_step - 1) or None
            facts.samples = batch * int(trained) or None
        return runs

    def _add_timers(self, runs: list[LogRun]) -> None:
        groups = split_runs(self._timers, by_step)
        shares = preceding(runs, ((group[0].line, group) for group in groups))
        for run, share in zip(runs, shares, strict=True):
            run.entries += _measured([entry for group in share for entry in group])


def deepspeed_statement(line: Line) -> Statement | None:
    """The throughput timer's lines are no step lines, since the old one counts microbatches."""
    text = line.as_printed
    if found := ENGINE.search(text):
        fields = [(name, found, name) for name in ("skipped_steps", "learning_rate")]
    elif found := PIPELINE.search(text):
        fields = [
            (snake_case(f[1]), f, "value") for f in PIPELINE_FIELD.finditer(text, found.end())
        ]
    elif found := TIMER.search(text):
        known = (f for f in TIMER_FIELD.finditer(text, found.end()) if f[1] in TIMER_NAMES)
        fields = [(TIMER_NAMES[f[1]], f, "value") for f in known]
    else:
        return None
    pairs = [Pair(name, plain_number(field, group)) for name, field, group in fields]
    return Statement(found.re is not TIMER, {"step": plain_number(found, "step")}, pairs)


def deepspeed_setting(line: Line) -> tuple[str, Any] | None:
    found = SETTING.search(line.text)
    return (found[1], parameter(found[2])) if found and found[1] in SETTINGS else None


def _measured(entries: list[Entry]) -> list[Entry]:
    # Step 0 is printed when the engine is built, and measures nothing.
    return [entry for entry in once(entries) if entry.step]


def _run_of(entries: list[Entry]) -> LogRun:
    run = LogRun("deepspeed", entries[0].line, entries[-1].line, clock="local")
    run.entries = _measured(entries)
    launched = [entry for entry in entries if not entry.step][-1:]
    first, second = [*(entry.step or 0 for entry in run.entries[:2]), 0, 0][:2]
    if first > second - first > 0:
        # It resumed, so the time since the engine was built went on loading a checkpoint.
        launched, run.first_step = [], 2 * first - second + 1
    run.steps = steps_reported(run.entries) or steps_between(launched + run.entries)
    if not run.entries:
        run.facts.status = "incomplete"
    return run
