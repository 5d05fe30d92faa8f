"""Samples this machine once a second until it is interrupted.

    python -m tracker.sweeps.monitors HOST cpu memory disk gpu

It runs in the supervisor's folder, and writes the same rows as monitors.sh does on other hosts.
"""

import csv
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from queue import Empty, SimpleQueue

import psutil

INTERVAL_S = 1
_VOLUME = re.compile(r"loop|ram|zram|dm-|md")

# A device, the name of what was measured, and its value.
Sample = tuple[str, str, float]
Sampler = Callable[[], Iterator[Sample]]


def cpu_sampler() -> Sampler:
    """As for mpstat, busy is all but idle, so waiting for I/O counts. `cpu_percent` omits that."""
    last = _cpu_seconds()

    def sample() -> Iterator[Sample]:
        nonlocal last
        now = _cpu_seconds()
        total, idle, iowait = (after - before for before, after in zip(last, now, strict=True))
        last = now
        if total > 0:
            yield "cpu", "busy_fraction", min(max(1 - idle / total, 0), 1)
            yield "cpu", "iowait_fraction", min(max(iowait / total, 0), 1)

    return sample


def _cpu_seconds() -> tuple[float, float, float]:
    """In all, idle, and waiting for I/O. Linux counts guests' time as user time too."""
    times = psutil.cpu_times()._asdict()
    total = sum(seconds for name, seconds in times.items() if not name.startswith("guest"))
    return total, times["idle"], times.get("iowait", 0)


def memory_sampler() -> Sampler:
    def sample() -> Iterator[Sample]:
        memory = psutil.virtual_memory()
        yield "memory", "memory_bytes", memory.total - memory.available

    return sample


def disk_sampler() -> Sampler:
    last, then = _disk_bytes(), time.monotonic()

    def sample() -> Iterator[Sample]:
        nonlocal last, then
        totals, now = _disk_bytes(), time.monotonic()
        for disk, name in sorted(totals.keys() & last.keys()):
            yield disk, name, (totals[disk, name] - last[disk, name]) / (now - then)
        last, then = totals, now

    return sample


def _disk_bytes() -> dict[tuple[str, str], int]:
    """Whole disks only: partitions and volumes would count the same bytes twice."""
    totals = {}
    for disk, counters in psutil.disk_io_counters(perdisk=True).items():
        is_whole = sys.platform != "linux" or Path("/sys/block", disk).exists()
        if is_whole and not _VOLUME.match(disk):
            totals[disk, "read_bytes_per_s"] = counters.read_bytes
            totals[disk, "written_bytes_per_s"] = counters.write_bytes
    return totals


def gpu_sampler() -> Sampler:
    import pynvml

    gpus = []
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        gpus = [pynvml.nvmlDeviceGetHandleByIndex(n) for n in range(pynvml.nvmlDeviceGetCount())]
    if not gpus:
        with Path("remarks").open("a") as remarks:
            remarks.write("no GPU was found, so none is monitored.\n")

    def used_bytes(gpu: object) -> float:
        """Like nvidia-smi, version 2 leaves out what the driver reserves. Old drivers lack it."""
        try:
            return float(pynvml.nvmlDeviceGetMemoryInfo(gpu, pynvml.nvmlMemory_v2).used)
        except pynvml.NVMLError:
            return float(pynvml.nvmlDeviceGetMemoryInfo(gpu).used)

    gauges = {
        "busy_fraction": lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100,
        "memory_bytes": used_bytes,
        "power_w": lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
    }

    def sample() -> Iterator[Sample]:
        for index, gpu in enumerate(gpus):
            for name, gauge in gauges.items():
                with suppress(pynvml.NVMLError):  # not every card has every gauge
                    yield f"gpu{index}", name, gauge(gpu)

    return sample


# The GPU comes first, since NVML takes a while to start and the others start their clocks.
SAMPLERS = {"gpu": gpu_sampler, "cpu": cpu_sampler, "memory": memory_sampler, "disk": disk_sampler}


def main(host: str, *kinds: str) -> None:
    signals: SimpleQueue[int] = SimpleQueue()  # unlike an Event, safe to use in a handler
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _frame: signals.put(number))
    samplers = [make() for kind, make in SAMPLERS.items() if kind in kinds]
    with Path("logs/monitors.csv").open("w", newline="", buffering=1) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["sampled_at", "host", "device", "name", "value"])
        is_last = False
        while not is_last:
            with suppress(Empty):
                is_last = bool(signals.get(timeout=INTERVAL_S))
            moment = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
            for sample in samplers:
                writer.writerows((moment, host, *reading) for reading in sample())


if __name__ == "__main__":
    main(*sys.argv[1:])
