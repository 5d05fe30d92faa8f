"""Runs from records of named values: the rows of a metric table, or the lines of JSON Lines."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any

from tracker.readers.logs.documents import folder_name
from tracker.readers.logs.entries import Entry
from tracker.readers.logs.metric_launches import PLANS, add_status, launches_of
from tracker.readers.logs.metric_writers import MetricWriter, writer_of
from tracker.readers.logs.run import LogRun
from tracker.readers.logs.timeline import DURATIONS, add_timeline
from tracker.readers.logs.values import (
    CLOCK_SPAN,
    length,
    moment_ns,
    parameter,
    snake_case,
    span_seconds,
    unix_time,
    whole_number,
)
from tracker.readers.reading import Clock, Reading
from tracker.readers.source import SourceFile

# What a field is for, and the names that it goes by, the most telling first.
ROLES = {
    "step": (
        "global_step",
        "trainer_global_step",
        "train_global_step",
        "step",
        "iteration",
        "iter",
        "steps",
        "current_steps",
    ),
    "epoch": ("epoch",),
    "rank": ("global_rank", "rank"),
    "time": ("timestamp", "wall_time", "walltime", "logged_at", "datetime", "time", "date"),
    "run": ("run", "run_name", "run_id"),
    "split": ("split", "phase", "mode", "stage"),
    "name": ("metric", "name", "tag", "key"),
    "value": ("value",),
}
# Every run's file has one of these names, so the run takes its folder's.
USUAL_NAME = re.compile(r"(metrics|log|logs|trainer_log|history|results|progress|scalars)\.", re.I)
LINES_THAT_NAME_THE_WRITER = 50
UNDATED = (
    "Its time field holds neither dates nor Unix times, so it is only a metric. If it is a "
    "duration, name it epoch_s, step_s or elapsed_s."
)
TRAINING_WORD = re.compile(
    r"loss|acc|train|val|eval|test|lr|learn|grad|reward|score|ppl|perplex|token|batch|sample", re.I
)

Record = dict[str, float | datetime | str]


def has_counter(names: Iterable[str]) -> bool:
    roles = roles_of(tuple(names))
    return "step" in roles or "epoch" in roles


@lru_cache(maxsize=1024)
def roles_of(names: tuple[str, ...]) -> dict[str, str]:
    """For each role, the field that has it."""
    spelled = {snake_case(name): name for name in reversed(names)}
    found = {
        role: next((spelled[key] for key in keys if key in spelled), None)
        for role, keys in ROLES.items()
    }
    return {role: name for role, name in found.items() if name is not None}


@dataclass
class RecordLog:
    format: str
    source: SourceFile
    warnings: list[str] = field(default_factory=list)
    _clock: Clock = "relative"
    _writer: MetricWriter | None = None
    _entries: dict[str | None, list[Entry]] = field(default_factory=lambda: defaultdict(list))
    # Text that stays the same throughout a run is a parameter. None marks text that does not.
    _params: dict[str | None, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, line: int, record: Record) -> None:
        """Takes the record apart."""
        if self._writer is None and line <= LINES_THAT_NAME_THE_WRITER:
            self._writer = writer_of(record, self.source)
        if self._writer:
            record = self._writer.translated(record)
        roles = roles_of(tuple(record))
        step = whole_number(record.get(roles.get("step", "")))
        epoch = length(record.get(roles.get("epoch", "")))
        if epoch and epoch >= 10**9:
            # To much of the world, "epoch" means a Unix time.
            epoch = None
        rank = whole_number(record.get(roles.get("rank", "")))
        at = self._time(record.get(roles.get("time", "")))
        run = str(_plain(record.pop(roles["run"]))) if "run" in roles else None
        for role, known in (("step", step), ("epoch", epoch), ("rank", rank), ("time", at)):
            if known is not None:
                del record[roles[role]]
        for name in PLANS.keys() & record.keys():
            if (planned := whole_number(record[name])) is not None:
                self._params[run][name] = planned
                del record[name]
        values = self._values(record, roles)
        for name, text in record.items():
            if isinstance(text, str) and self._params[run].setdefault(name, text) != text:
                self._params[run][name] = None
        if step is None and epoch is None and not self._entries[run]:
            # What comes before the first step is the run's configuration.
            self._params[run] |= {name: _plain(value) for name, value in values.items()}
        else:
            self._entries[run].append(
                Entry(values, line=line, step=step, epoch=epoch, rank=rank, at=at)
            )

    def _values(self, record: Record, roles: dict[str, str]) -> dict[str, float]:
        if "value" in roles and "name" in roles:
            record[str(_plain(record.pop(roles["name"])))] = record.pop(roles["value"])
        split = record.get(roles.get("split", ""))
        prefix = f"{record.pop(roles['split'])}_" if isinstance(split, str) else ""
        values = {}
        for name, value in record.items():
            is_duration = snake_case(name) in DURATIONS
            if is_duration and isinstance(value, str) and re.fullmatch(CLOCK_SPAN, value):
                value = record[name] = span_seconds(value)
            if isinstance(value, float):
                values[name if is_duration else prefix + name] = value
        return values

    def _time(self, value: Any) -> int | None:
        """A `time` that is no date stays a metric: it may be a step's length, or the run's."""
        if isinstance(value, datetime):
            self._clock = "utc" if value.tzinfo else "local"
            return moment_ns(value)
        if isinstance(value, float) and (at := unix_time(value)):
            self._clock = "utc"
            return at
        if value is not None and UNDATED not in self.warnings:
            self.warnings.append(UNDATED)
        return None

    def readings(self) -> list[Reading]:
        writer = self._writer or MetricWriter(self.format)
        is_usual = writer.levels_up or USUAL_NAME.match(self.source.path.name)
        usual = folder_name(self.source, writer.levels_up) if is_usual else None
        readings = []
        for label, entries in self._entries.items():
            if not self._tells_of_training(label):
                continue
            for run in launches_of(self.format, entries, writer):
                self._complete(run, label)
                readings.append(run.reading(label or usual, writer.levels_up))
        return readings

    def _tells_of_training(self, label: str | None) -> bool:
        """Recipes and ledgers have steps too. They say in words what each step is."""
        entries = self._entries[label]
        names = {name for kind in {entry.names for entry in entries} for name in kind}
        if None not in self._params[label].values():
            return bool(names)
        has_epochs = any(entry.epoch is not None for entry in entries)
        return any(has_epochs or TRAINING_WORD.search(name) for name in names)

    def _complete(self, run: LogRun, label: str | None) -> None:
        run.clock, run.warnings = self._clock, self.warnings + run.warnings
        run.facts.params = {k: v for k, v in self._params[label].items() if v not in (None, "")}
        # Lines that several ranks write alike count once.
        placed = [entry for entry in run.entries if entry.step is not None]
        firsts = {(e.step, e.epoch, e.rank, e.names, e.values.tobytes()): e for e in placed[::-1]}
        repeats = set(placed) - set(firsts.values())
        run.entries = [entry for entry in run.entries if entry not in repeats]
        add_timeline(run)
        add_status(run)


def _plain(value: Any) -> Any:
    return parameter(value) if (whole := whole_number(value)) is None else whole
