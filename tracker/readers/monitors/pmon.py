"""`nvidia-smi pmon`: a row for each process on each GPU. A GPU's processes are added up."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tracker.readers.monitors.samples import (
    MIB,
    PERCENT,
    Samples,
    WallClock,
    plain_head,
    plain_lines,
)
from tracker.readers.monitors.smi_columns import (
    header_names,
    is_row,
    measure,
    row_time,
    split_cells,
)
from tracker.readers.reading import Reader, Reading
from tracker.readers.source import SourceFile

_BARE_ROW = re.compile(
    r"\s*(?P<date>\d{8}\s+)?(?P<time>\d\d:\d\d:\d\d\s+)?\d{1,2}\s+(?:\d+\s+[CGM](?:\+[CG])?|-\s+-)"
    r"(?P<measures>(?:\s+(?:\d+|-)(?=\s)){1,8})\s+\S"
)
# Filtered copies have no header. Drivers differ in how many measures they print.
_MEASURES_BY_COUNT = {
    1: "fb",
    2: "fb ccpm",
    4: "sm mem enc dec",
    5: "sm mem enc dec fb",
    6: "sm mem enc dec jpg ofa",
    7: "sm mem enc dec jpg ofa fb",
    8: "sm mem enc dec jpg ofa fb ccpm",
}


class _Process(NamedTuple):
    moment: int | None
    gpu: int
    # None on the row of dashes that stands for a GPU with no process.
    pid: int | None
    computes: bool
    measures: dict[str, float | None]


def recognises(source: SourceFile) -> bool:
    head = plain_head(source)
    if any({"pid", "type"} <= set(header_names(line) or ()) for line in head):
        return True
    filled = [line for line in head if line.strip()]
    return 2 * sum(_bare_layout(line) is not None for line in filled) > len(filled)


def read(source: SourceFile) -> list[Reading]:
    samples = Samples(source)
    together: list[_Process] = []
    for process in _processes(source, samples):
        if together and not _same_sample(together, process):
            _add_gpu(samples, together)
            together = []
        together.append(process)
    if together:
        _add_gpu(samples, together)
    return [samples.reading()]


def _bare_layout(line: str) -> list[str] | None:
    match = _BARE_ROW.match(line.rstrip())
    measures = match and _MEASURES_BY_COUNT.get(len(match["measures"].split()))
    if not match or not measures:
        return None
    stamps = [name for name in ("date", "time") if match[name]]
    return [*stamps, "gpu", "pid", "type", *measures.split(), "command"]


def _processes(source: SourceFile, samples: Samples) -> Iterator[_Process]:
    # A header further down also describes the rows above it.
    names = next(filter(None, map(header_names, source.head_text.splitlines())), [])
    clock = WallClock()
    for number, line in plain_lines(source):
        if not is_row(cells := split_cells(line)):
            names = header_names(line) or names
            continue
        # A row that was cut among its numbers would pass for an older, narrower layout.
        if not names and (line.endswith("\n") or re.search("[a-z]", cells[-1])):
            names = _bare_layout(line) or []
        try:
            # The command comes last, and may contain spaces.
            yield _process(dict(zip(names, cells[: len(names)], strict=True)), clock)
        except (ValueError, KeyError):
            samples.skip(number)


def _process(row: dict[str, str], clock: WallClock) -> _Process:
    pid = None if row["pid"] == "-" else int(row["pid"])
    names: list[str] = [name for name in ("sm", "mem", "fb") if name in row]
    measures = {name: 0 if pid is None else measure(row[name]) for name in names}
    return _Process(
        row_time(row, clock), int(row["gpu"]), pid, "C" in row["type"].upper(), measures
    )


def _same_sample(together: list[_Process], process: _Process) -> bool:
    """A second can hold two samples of a GPU. Then a process comes again."""
    first = together[0]
    if (process.moment, process.gpu) != (first.moment, first.gpu):
        return False
    return None not in (first.pid, process.pid) and all(p.pid != process.pid for p in together)


def _add_gpu(samples: Samples, processes: list[_Process]) -> None:
    def total(name: str, ceiling: float = float("inf")) -> float | None:
        known = [value for p in processes if (value := p.measures.get(name)) is not None]
        return min(sum(known), ceiling) if known else None

    samples.now, device = processes[0].moment, f"gpu{processes[0].gpu}"
    samples.add(device, "busy_fraction", total("sm", ceiling=100), PERCENT)
    samples.add(device, "memory_busy_fraction", total("mem", ceiling=100), PERCENT)
    samples.add(device, "memory_bytes", total("fb"), MIB)
    samples.add(device, "compute_processes", sum(process.computes for process in processes))


READER = Reader("nvidia-smi pmon", recognises, read, priority=10)
