"""Megatron-LM: `iteration 10/ 1000 | name: value | ...`, and the lines around it."""

import math
import re
from typing import Any

from tracker.readers.logs.columns import US_PER_S, Column, repeated
from tracker.readers.logs.console.blocks import Line
from tracker.readers.logs.console.deepspeed import DeepSpeed, deepspeed_setting, deepspeed_statement
from tracker.readers.logs.console.descriptions import Description
from tracker.readers.logs.console.endings import MESSAGE_CHARACTERS
from tracker.readers.logs.console.launch import Launch, metric_rows
from tracker.readers.logs.console.layouts import Statement
from tracker.readers.logs.console.pairs import Pair, plain_number
from tracker.readers.logs.console.statements import counters_in
from tracker.readers.logs.console.step_lines import StepLines
from tracker.readers.logs.console.step_timer import Reports
from tracker.readers.logs.run import LogRun
from tracker.readers.logs.values import (
    NUMBER,
    length,
    parameter,
    seconds_in,
    snake_case,
    whole_number,
)

ITERATION = re.compile(r"iteration\s+(?P<step>\d{1,12})\s*/\s*(?P<planned>\d{1,12})\s*(?=\|)")
# Another rank's output can follow the number without a break, and Primus adds `/mean`.
FIELD = re.compile(
    rf"(?:(?=samples/sec:)|\|)(?P<name>[^|]+?):\s*(?P<value>{NUMBER})(?=\s*\||[\[\s/]\S|\s*$)"
)
VALIDATION = re.compile(
    r"\b(?:validation|test)(?:-(?P<set>\S+))? (?:loss|results) at "
    r"(?:iteration (?P<step>\d{1,12})|the end)[^|]*"
)
MEMORY = re.compile(
    r"(?:\[Rank (\d{1,6})\] \()?after (\d{1,12}) iterations\)? memory \(MB\)([^\[]*)"
)
TIMERS = re.compile(r"(?:\S+: +)?time \(ms\) (?=\|)")
# The least and the most across ranks, or only the most.
TIMER = re.compile(
    rf"(?P<name>[a-z][\w -]*?) ?\.{{3,}}: (?:\({NUMBER}, )?(?P<value>{NUMBER})(?:\)$|(?<!\()$)"
)
ARGUMENT = re.compile(r"(?:\S+: +)?(\w+) \.{3,} ?(?![.:])(.*)")
SAVE_TIMER = re.compile(rf"save-checkpoint[ .]*: (?:\({NUMBER}, )?({NUMBER})")
MILESTONE = re.compile(r"\[(after megatron is initialized|exiting [^]]*)\] datetime:")

MEGATRON = Description(
    "megatron",
    words=(
        *("iteration", "time (ms) |", "...", "] datetime:", "using world size", "at the end"),
        *("- arguments -", "padded vocab", *DeepSpeed.triggers),
    ),
    starts=[
        re.compile(r"using world size: (?P<param_world_size>\d{1,9})"),
        re.compile(r"^-{5,} arguments -{5,}"),
    ],
    training_starts=re.compile(r"\[before the start of training step\] datetime:"),
    finished=re.compile(r"\[after training is done\] datetime:"),
    save_starts=re.compile(r"saving checkpoint at iteration"),
    save_ends=re.compile(
        r"successfully saved checkpoint (?:from|at) iteration +(?P<saved_step>\d+)"
    ),
    patterns=[
        re.compile(r"successfully loaded checkpoint .* at iteration +(?P<resumed_step>\d+)"),
        re.compile(r"padded vocab .* \(new size: (?P<param_padded_vocab_size>\d+)\)"),
    ],
    fields={
        "step_time": ["elapsed_time_per_iteration_ms", "elapsed_time_per_iteration_s"],
        "samples": ["consumed_samples"],
        "tokens": ["consumed_tokens"],
        "batch_size": ["global_batch_size", "train_batch_size"],
        "sequence_length": ["seq_length"],
        "tokens_per_gpu_s": [
            "tokens_per_gpu_per_second_tgs",
            "tokens_sec_gpu",
            "tokens_per_gpu_tokens_s_gpu",
        ],
        "gpus": ["world_size"],
    },
)


class Megatron(StepLines):
    def __init__(self) -> None:
        super().__init__(MEGATRON)

    def statement_in(self, line: Line) -> Statement | None:
        text = line.as_printed
        if found := ITERATION.search(text):
            # GPT-NeoX puts its throughput before the iteration.
            pairs = _fields(text, line.start if line.text.startswith("samples/") else found.end())
            pairs = [pair for pair in pairs if pair.quantity.span[1] < len(text)]
            is_timed = any(pair.name in MEGATRON.fields["step_time"] for pair in pairs)
            return Statement(True, counters_in(found, 0), pairs) if is_timed else None
        if found := TIMERS.match(text, line.start):
            return Statement(False, {}, _fields(text, found.end(), "{}_ms"))
        if found := TIMER.match(text, line.start):
            pair = Pair(f"{snake_case(found['name'])}_ms", plain_number(found, "value"))
            return Statement(False, {}, [pair], [found.span("name")])
        if found := VALIDATION.search(text):
            prefix = "test" if re.search(r"\btest\b", found[0].replace("-", "_")) else "val"
            prefix += f"_{snake_case(found['set'])}" if found["set"] else ""
            pairs = [p for p in _fields(text, found.end()) if p.quantity.span[1] < len(text)]
            named = [p._replace(name=f"{prefix}_{p.name.removesuffix('_value')}") for p in pairs]
            return Statement(False, counters_in(found, 0), named, [found.span("set")])
        said = deepspeed_statement(line)
        return said and said._replace(is_step=False)

    def is_whole(self, line: Line) -> bool:
        # An iteration's fields each end in a bar, so one that is cut off is never read.
        has_bars = ITERATION.search(line.text) or VALIDATION.search(line.text)
        return bool(has_bars or "] datetime:" in line.text) or super().is_whole(line)

    def add_metrics(self, series: dict[str, Any], places: dict[str, Column]) -> None:
        # DeepSpeed prints a step 0 when its engine is built, which measures nothing.
        places["step"][places["step"] == 0] = math.nan
        super().add_metrics(series, places)

    def is_note(self, line: Line) -> bool:
        text = line.text
        is_own = ARGUMENT.fullmatch(text) or any(
            p.search(text) for p in (SAVE_TIMER, MILESTONE, MEMORY)
        )
        return bool(is_own or deepspeed_setting(line)) or super().is_note(line)

    def hear_note(self, line: Line, at: float | None) -> None:
        if found := ARGUMENT.fullmatch(line.text):
            self.setup.params[found[1]] = parameter(found[2])
        elif setting := deepspeed_setting(line):
            self.setup.params.setdefault(*setting)
        elif "after megatron is initialized" in line.text:
            self.setup.initialised_at = self.setup.initialised_at or at
        else:
            super().hear_note(line, at)

    def hear_after_steps(self, line: Line, at: float | None) -> None:
        launch = self.launch
        if "[exiting " in line.text:
            launch.message = line.text[:MESSAGE_CHARACTERS]
            launch.cause = "time_limit" if " minutes]" in line.text else None
            if at is not None:
                launch.latest.setdefault("trained_at", at)
        elif found := SAVE_TIMER.search(line.text):
            launch.saves.took(seconds_in(found[1], per_second=1000) or 0, self.last_step_end(line))
        elif "memory (MB)" in line.text:
            self._hear_memory(line)
        elif "..." not in line.text:
            super().hear_after_steps(line, at)

    def _hear_memory(self, line: Line) -> None:
        """Each rank reports its own, and ranks that print at once share a line."""
        import numpy as np

        for rank, step, report in MEMORY.findall(line.text):
            pairs = _fields(report, 0, "memory_{}_mb")
            if pairs and int(step) > self.launch.kept_until.get(f"memory of {rank}", -1):
                self.launch.kept_until[f"memory of {rank}"] = int(step)
                place = {"step": step, "rank": rank or "nan", "epoch": "nan", "at": "nan"}
                table = metric_rows(
                    repeated([pair.name for pair in pairs], [1] * len(pairs)),
                    np.array([pair.quantity.value for pair in pairs]),
                    {name: np.array([float(value)]) for name, value in place.items()},
                    np.zeros(len(pairs), int),
                )
                self.launch.metric_tables.append(table)

    def is_known_by_start(self, launch: Launch) -> bool:
        return "training" in launch.starts or (
            launch.has_crashed and "world_size" in launch.setup.params
        )

    def correct_first_reports(self, launch: Launch, reports: Reports) -> None:
        """Takes the first step out of the second line's mean, where the timer was not reset.

        Megatron logs a launch's first step whatever the interval. Some versions carry it over even
        when it was due anyway, which only the clock shows.
        """
        if len(reports.step) < 2 or reports.step[0] != launch.timer.first_step:
            return
        first_s, mean_s = reports.step_s[:2]
        covered = reports.step[1] - reports.step[0]
        own_s = mean_s * (covered + 1) - first_s
        by_clock = (reports.at[1] - reports.at[0]) / US_PER_S
        interval = whole_number(launch.setup.params.get("log_interval")) or reports.step[1]
        is_carried = covered > 1 and reports.step[0] % interval != 0
        # Whole seconds cannot tell the two apart unless they differ by more.
        if abs(own_s - mean_s * covered) > (1 if by_clock % 1 == 0 else 0) and by_clock >= 0:
            is_carried = abs(by_clock - own_s) < abs(by_clock - mean_s * covered)
        if is_carried and own_s > 0:
            reports.step_s[1] = round(own_s / covered, 9)

    def run_of(self, launch: Launch) -> LogRun:
        params = launch.setup.params
        if planned := launch.planned():
            params["train_iters"] = params.get("train_iters") or int(planned)
        run = super().run_of(launch)
        if run.facts.samples is None and (batch := _batch_of_early_versions(params)):
            steps = (run.last_step or 0) - launch.timer.first_step + 1
            run.facts.samples = whole_number(batch * steps) or None
        return run


def _fields(text: str, start: int, name: str = "{}") -> list[Pair]:
    """The `name: number` fields that follow bars."""
    return [
        Pair(name.format(label), plain_number(found, "value"), found.span("name"))
        for found in FIELD.finditer(text, start)
        if (label := snake_case(found["name"]))
    ]


def _batch_of_early_versions(arguments: dict[str, Any]) -> float | None:
    """Their `batch_size` is that of one data-parallel replica."""
    sizes = ("batch_size", "world_size", "model_parallel_size")
    batch, ranks, per_replica = (length(arguments.get(name)) for name in sizes)
    return batch * ranks / per_replica if batch and ranks and per_replica else None
