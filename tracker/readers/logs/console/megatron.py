"""Megatron-LM: `iteration 10/ 1000 | name: value | ...`, and the lines around it."""

import re
from dataclasses import dataclass, field
from typing import Any

from tracker.readers.logs.console.grammar import Grammar, Line, following, preceding
from tracker.readers.logs.entries import Entry
from tracker.readers.logs.repeats import by_step, first_of_each, once, split_runs
from tracker.readers.logs.run import LogRun, steps_reported
from tracker.readers.logs.values import (
    NUMBER,
    length,
    parameter,
    seconds_in,
    snake_case,
    time_in,
    whole_number,
)
from tracker.readers.source import SourceFile
from tracker.records import NS_PER_S

ITERATION = re.compile(r"iteration\s+(\d{1,12})\s*/\s*(\d{1,12})\s*\|")
VALIDATION = re.compile(r"\b(validation|test) (?:loss|results) at (?:iteration (\d{1,12})|the end)")
MEMORY = re.compile(
    r"(?:\[Rank (\d{1,6})\] \()?after (\d{1,12}) iterations\)? memory \(MB\)([^\[]*)"
)
TIMERS = re.compile(r"(?:\S+: +)?time \(ms\) \|")
ARGUMENT = re.compile(r"(?:\S+: +)?(\w+) \.{3,} ?(.*)")
MILESTONE = re.compile(r"\[((?:after|before|exiting) [^]]*)\] datetime:")
WORLD_SIZE = re.compile(r"using world size: (\d{1,9})")

INITIALISED = "after megatron is initialized"
STARTED = "before the start of training step"
DONE = "after training is done"


@dataclass
class _Launch:
    """The lines from one printing of the arguments to the next."""

    first_line: int
    arguments: dict[str, Any] = field(default_factory=dict)
    iterations: list[Entry] = field(default_factory=list)
    planned: dict[int, int] = field(default_factory=dict)
    # Timer breakdowns, memory reports and validation results.
    asides: list[Entry] = field(default_factory=list)
    milestones: list[tuple[int, tuple[str, int | None]]] = field(default_factory=list)


class Megatron(Grammar):
    triggers = ("iteration", "time (ms) |", " ...", "] datetime:", "using world size", "at the end")

    def __init__(self, source: SourceFile) -> None:
        super().__init__(source)
        self._launches = [_Launch(0)]

    def hear(self, line: Line) -> None:
        launch, text = self._launches[-1], line.text
        if found := ITERATION.search(text):
            self._hear_iteration(line, found)
        elif TIMERS.match(text):
            if launch.iterations:
                timers = {f"{name}_ms": ms for name, ms in fields_in(text + "|").items()}
                step = launch.iterations[-1].step
                launch.asides.append(Entry(timers, line=line.number, step=step))
        elif found := ARGUMENT.fullmatch(text):
            if not launch.iterations:
                launch.arguments.setdefault(found[1], parameter(found[2]))
        elif found := WORLD_SIZE.search(text):
            if launch.iterations:
                self._launches.append(_Launch(line.number))
            self._launches[-1].first_line = line.number
            self._launches[-1].arguments["world_size"] = int(found[1])
        elif found := MILESTONE.search(text):
            launch.milestones.append((line.number, (found[1], time_in(text))))
        elif launch.iterations and (found := VALIDATION.search(text)):
            prefix = "test" if "test" in text.partition("|")[0] else "val"
            step = int(found[2]) if found[2] else launch.iterations[-1].step
            losses = {f"{prefix}_{n.removesuffix('_value')}": v for n, v in fields_in(text).items()}
            launch.asides.append(Entry(losses, line=line.number, step=step))
        for rank, iteration, report in MEMORY.findall(text) if "memory (MB)" in text else ():
            sizes = {f"memory_{name}_mb": mb for name, mb in fields_in(report + "|").items()}
            aside = Entry(sizes, line=line.number, step=int(iteration), rank=whole_number(rank))
            launch.asides.append(aside)

    def _hear_iteration(self, line: Line, found: re.Match[str]) -> None:
        # GPT-NeoX puts its throughput before the iteration.
        is_neox = line.text.startswith("samples/sec")
        values = fields_in(f"|{line.text}" if is_neox else line.text[found.end() - 1 :])
        seconds = seconds_in(values.get("elapsed_time_per_iteration_ms"), per_second=1000)
        if seconds is None:
            seconds = seconds_in(values.get("elapsed_time_per_iteration_s"))
        if seconds is None:
            return
        launch, at = self._launches[-1], time_in(line.text[: found.start()])
        launch.planned[line.number] = int(found[2])
        launch.iterations.append(
            Entry(
                values, line=line.number, step=int(found[1]), rank=line.rank, at=at, seconds=seconds
            )
        )

    def is_whole(self, text: str) -> bool:
        # An iteration's fields each end in a bar, so one that is cut off is never read.
        return "time (ms) |" not in text and "memory (MB)" not in text

    def runs(self) -> list[LogRun]:
        return [run for launch in self._launches for run in _runs_in(launch)]


def fields_in(text: str) -> dict[str, float]:
    """The `name: number` fields that stand between two bars."""
    fields = {}
    for cell in text.split("|")[1:-1]:
        label, _, value = cell.rpartition(":")
        try:
            fields[snake_case(label)] = float(value)
        except ValueError:
            # Another rank's output can follow the number without a break.
            if glued := re.match(rf"([^:]+):\s*({NUMBER})(?=[\[\s])", cell):
                fields[snake_case(glued[1])] = float(glued[2])
    fields.pop("", None)
    return fields


def _runs_in(launch: _Launch) -> list[LogRun]:
    runs = [_run_of(entries, launch) for entries in split_runs(launch.iterations, by_step)]
    if not runs and any(name == STARTED for _, (name, _) in launch.milestones):
        runs = [_run_of([], launch)]
    if runs and launch.first_line:
        runs[0].first_line = launch.first_line
    asides = following(runs, ((aside.line, aside) for aside in launch.asides))
    before, after = preceding(runs, launch.milestones), following(runs, launch.milestones)
    for run, own_asides, opening, closing in zip(runs, asides, before, after, strict=True):
        run.entries += once(own_asides)
        _add_times(run, dict(opening), dict(closing))
    return runs


def _run_of(entries: list[Entry], launch: _Launch) -> LogRun:
    lines = [entry.line for entry in entries] or [line for line, _ in launch.milestones]
    run = LogRun("megatron", lines[0], lines[-1], clock="local")
    run.entries = first_of_each(entries, by_step)
    facts, arguments = run.facts, launch.arguments
    facts.params = {name: value for name, value in arguments.items() if value is not None}
    facts.ranks = whole_number(arguments.get("world_size"))
    facts.seed = whole_number(arguments.get("seed"))
    facts.status = "incomplete"
    if not entries:
        return run

    # The interval in the arguments serves where the log has no second line to show it.
    interval = whole_number(arguments.get("log_interval")) if len(run.entries) == 1 else None
    run.steps = steps_reported(run.entries, interval)
    first, last = run.entries[0], run.entries[-1]
    facts.params.setdefault("train_iters", launch.planned[last.line])
    if by_step(last) >= launch.planned[last.line] > 0:
        facts.status = "finished"
    facts.samples = _samples_trained(run, first, last)
    return run


def _samples_trained(run: LogRun, first: Entry, last: Entry) -> int | None:
    """`consumed samples` includes those of the run that this one resumed."""
    covered = sum(steps.covered for steps in run.steps)
    at_first, at_last = first.get("consumed_samples"), last.get("consumed_samples")
    if at_last and covered == last.step:
        return whole_number(at_last)
    batch = first.get("global_batch_size") or length(run.facts.params.get("global_batch_size"))
    batch = batch or _batch_of_early_versions(run.facts.params)
    if not batch or not run.steps:
        return None
    if at_first and at_last:
        return whole_number(at_last - at_first + batch * run.steps[0].covered)
    return whole_number(batch * covered)


def _batch_of_early_versions(arguments: dict[str, Any]) -> float | None:
    """Their `batch_size` is that of one data-parallel replica."""
    sizes = ("batch_size", "world_size", "model_parallel_size")
    batch, ranks, per_replica = (length(arguments.get(name)) for name in sizes)
    return batch * ranks / per_replica if batch and ranks and per_replica else None


def _add_times(run: LogRun, opening: dict[str, int | None], closing: dict[str, int | None]) -> None:
    start, end = opening.get(STARTED), closing.get(DONE)
    if DONE in closing or any(name.startswith("exiting") for name in closing):
        run.facts.status = "finished"
    if start is not None:
        run.facts.started_at = start
        if opening.get(INITIALISED) is not None:
            run.add_phase("init", None, opening[INITIALISED], start)
        run.add_phase("train", None, start, end)
        if run.steps and (last_step_at := run.steps[-1].ended_at):
            # Iteration times leave out evaluation and checkpoints, which are paid for too.
            in_steps_s = sum(steps.covered * steps.mean_s for steps in run.steps)
            run.facts.duration_s = max(in_steps_s, ((end or last_step_at) - start) / NS_PER_S)
