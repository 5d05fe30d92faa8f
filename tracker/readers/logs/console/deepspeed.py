"""DeepSpeed's own progress lines: `step=10, skipped=0`, the throughput timer and the pipeline's."""

import re
from typing import Any

from tracker.readers.logs.console.grammar import Grammar, Line, preceding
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

ENGINE = re.compile(rf"\bstep=(\d{{1,12}}), skipped=(\d+), lr=\[({NUMBER})[],]")
TIMER = re.compile(r"(?:global_step=|\b\d+/)(\d{1,12}), (\w*SamplesPerSec=.*)")
TIMER_FIELD = re.compile(rf"(\w+)=({NUMBER})")
PIPELINE = re.compile(r"\bsteps: (\d{1,12}) (.*iter time \(s\):.*)")
PIPELINE_FIELD = re.compile(rf"([A-Za-z][\w /()]*): ({NUMBER})")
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
        if found := ENGINE.search(line.text):
            values = {"skipped_steps": float(found[2]), "learning_rate": float(found[3])}
            self._steps.append(_entry(line, found[1], values))
        elif found := PIPELINE.search(line.text):
            values = {snake_case(name): float(v) for name, v in PIPELINE_FIELD.findall(found[2])}
            self._steps.append(_entry(line, found[1], values))
            self._steps[-1].seconds = seconds_in(values.get("iter_time_s"))
        elif found := TIMER.search(line.text):
            fields = TIMER_FIELD.findall(found[2])
            values = {TIMER_NAMES[name]: float(v) for name, v in fields if name in TIMER_NAMES}
            self._timers.append(_entry(line, found[1], values))
        elif (found := SETTING.search(line.text)) and found[1] in SETTINGS:
            self._settings.append((line.number, (found[1], parameter(found[2]))))

    def is_whole(self, text: str) -> bool:
        return re.search(r"(\]|GB|samples/sec: \d+\.\d{3})$", text) is not None

    def runs(self) -> list[LogRun]:
        # The old timer counts microbatches, so it marks runs out only where nothing else does.
        groups = split_runs(self._steps or self._timers, by_step)
        runs = [_run_of(entries) for entries in groups]
        # Of the launches that died before their first step, only the last is worth a run.
        runs = [run for run in runs if run.entries or run is runs[-1]]
        if not runs:
            return []
        if self._steps:
            self._add_timers(runs)
        for run, settings in zip(runs, preceding(runs, self._settings), strict=True):
            facts = run.facts
            facts.params = dict(settings)
            facts.ranks = whole_number(facts.params.pop("world_size", None))
            batch = whole_number(facts.params.get("train_batch_size")) or 0
            facts.samples = batch * sum(steps.covered for steps in run.steps) or None
        return runs

    def _add_timers(self, runs: list[LogRun]) -> None:
        groups = split_runs(self._timers, by_step)
        shares = preceding(runs, ((group[0].line, group) for group in groups))
        for run, share in zip(runs, shares, strict=True):
            run.entries += _measured([entry for group in share for entry in group])


def _entry(line: Line, step: str, values: dict[str, float]) -> Entry:
    return Entry(values, line=line.number, step=int(step), at=time_in(line.text))


def _measured(entries: list[Entry]) -> list[Entry]:
    # Step 0 is printed when the engine is built, and measures nothing.
    return [entry for entry in once(entries) if entry.step]


def _run_of(entries: list[Entry]) -> LogRun:
    run = LogRun("deepspeed", entries[0].line, entries[-1].line, clock="local")
    run.entries = _measured(entries)
    launched = [entry for entry in entries if not entry.step][-1:]
    run.steps = steps_reported(run.entries) or steps_between(launched + run.entries)
    if not run.entries:
        run.facts.status = "incomplete"
    return run
