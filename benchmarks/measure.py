"""Timing whole commands, and printing the results as a Markdown table."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from tabulate import tabulate

TRACKER = str(Path(sys.executable).with_name("tracker"))


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float


def run(*command: str | Path, env: dict[str, str] | None = None) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | (env or {}))
    _, status, usage = os.wait4(process.pid, 0)
    wall_s = time.perf_counter() - start
    if status:
        raise SystemExit(f"{command} failed")
    return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def median(attempt: Callable[[], Cost], times: int = 3) -> Cost:
    return _median_of([attempt() for _ in range(times)])


def medians_in_turn(attempts: Mapping[str, Callable[[], Cost]], times: int) -> dict[str, Cost]:
    """Taking turns, they share alike in any drift of the machine's speed."""
    rounds = [{name: attempt() for name, attempt in attempts.items()} for _ in range(times)]
    return {name: _median_of([costs[name] for costs in rounds]) for name in attempts}


def _median_of(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*map(astuple, costs), strict=True)))


def seconds(work: Callable[[], object], times: int = 3) -> float:
    """The median time of a call in this process."""
    durations = []
    for _ in range(times):
        start = time.perf_counter()
        work()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def print_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(tabulate(rows, columns, tablefmt="github", floatfmt=".2f"), end="\n\n", flush=True)
