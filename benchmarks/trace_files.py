"""Synthetic traces of a given size, in the shape and spelling of real ones."""

import random
from collections.abc import Iterator
from pathlib import Path

MICROBATCHES = 32
# What a profiler trace holds for each kernel.
LAUNCH_BYTES = 1_900
EPOCH_US = 1_700_000_000_000_000

_PIPELINE_EVENT = (
    '{{"name": "{}", "ph": "X", "pid": {}, "tid": "{}", "ts": {:.1f}, "dur": {:.3f}, '
    '"args": {{"micro-batch": {}}}, "cname": "good"}}'
)
_PASSES = [
    ("1. forward-recv", "2. forward-compute", "3. forward-send", 20_000),
    ("4. backward-recv", "5. backward-compute", "6. backward-send", 45_000),
]
_HOP_US = 6_000

_SPAN = """
  {{
    "ph": "X", "cat": "{}", "name": "{}", "pid": {}, "tid": {},
    "ts": {:.3f}, "dur": {:.3f},
    "args": {{
      {}
    }}
  }}"""
_FLOW = """
  {{
    "ph": "{}", "id": {}, "pid": {}, "tid": {}, "ts": {:.3f},
    "cat": "ac2g", "name": "ac2g"{}
  }}"""
_KERNEL_ARGS = (
    '"External id": {0}, "queued": 0, "device": 0, "context": 1, "stream": 7, "correlation": {0},\n'
    '      "registers per thread": {1}, "shared memory": 16384, "blocks per SM": {2:.6f},\n'
    '      "warps per SM": {3:.6f}, "grid": [{1}, 1, 1], "block": [128, 1, 1],\n'
    '      "est. achieved occupancy %": 25'
)
_COLLECTIVE_ARGS = (
    ', "Collective name": "allreduce", "In msg nelems": 6553600, "Out msg nelems": 6553600, '
    '"Group size": {}, "dtype": "Float", "Process Group Name": "0"'
)
_LAUNCHES_PER_STEP = 1_000


def write_pipeline(folder: Path, ranks: int, megabytes: float) -> None:
    """DT-FM files of one GPipe pipeline."""
    job = f"gpt3_gpipe_b{MICROBATCHES}_1_s2048_m2048_l3_w{ranks}_p{ranks}_1_d1"
    step_bytes = sum(len(e) + 2 for rank in range(ranks) for e in _pipeline_events(rank, ranks, 1))
    steps = max(round(megabytes * 1e6 / step_bytes), 1)
    for rank in range(ranks):
        path = folder / f"{job}_{rank}_tidy_profiling_real.json"
        _write(path, "[", _pipeline_events(rank, ranks, steps), ", ", "]")


def write_profiler(folder: Path, ranks: int, megabytes: float) -> None:
    """PyTorch profiler files of a data-parallel job."""
    launches = round(megabytes * 1e6 / ranks / LAUNCH_BYTES)
    for rank in range(ranks):
        opening = (
            f'{{\n  "schemaVersion": 1,\n  "deviceProperties": [],\n  "distributedInfo": '
            f'{{"backend": "nccl", "rank": {rank}, "world_size": {ranks}}},\n  "traceEvents": ['
        )
        closing = '\n  ],\n  "baseTimeNanoseconds": 1711964646000000000\n}'
        path = folder / f"rank-{rank}.pt.trace.json"
        _write(path, opening, _profiler_events(rank, ranks, launches), ",", closing)


def _write(path: Path, opening: str, events: Iterator[str], comma: str, closing: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.write(opening + next(events))
        file.writelines(comma + event for event in events)
        file.write(closing)


def _pipeline_events(rank: int, ranks: int, steps: int) -> Iterator[str]:
    jitter, now = random.Random(rank).random, EPOCH_US
    for _ in range(steps):
        for (recv, compute, send, length), ahead in zip(
            _PASSES, (rank, ranks - 1 - rank), strict=True
        ):
            asked = now
            for microbatch in range(MICROBATCHES):
                start = now + ahead * (length + _HOP_US) + microbatch * length
                spans = [("comp", compute, start, length - 400 * jitter())]
                spans += [("recv", recv, asked, start - asked)] * (ahead > 0)
                spans += [("send", send, start + length, _HOP_US - jitter())] * (ahead < ranks - 1)
                for name, lane, at, duration in spans:
                    yield _PIPELINE_EVENT.format(name, rank, lane, at, duration, microbatch)
                asked = start
            now += (ranks - 1) * (length + _HOP_US) + MICROBATCHES * length
        yield _PIPELINE_EVENT.format("opt", rank, "7. optimizer-step", now, 8_000, 0)
        now += 8_000


def _profiler_events(rank: int, ranks: int, launches: int) -> Iterator[str]:
    """Each launch is three nested host operations, two runtime calls, a kernel and their flows."""
    jitter, host = random.Random(rank).random, (4000 + rank, 4000 + rank)
    for n in range(launches):
        now, variety = 4_458_676_000_000 + n * 100 + jitter(), n * 7 % 120
        if n % _LAUNCHES_PER_STEP == 0:
            name, length = f"ProfilerStep#{n // _LAUNCHES_PER_STEP}", _LAUNCHES_PER_STEP * 100 - 1
            yield _SPAN.format("user_annotation", name, *host, now, length, f'"External id": {n}')
        for depth in range(3):
            args = f'"External id": {n * 3 + depth}, "Sequence number": {n}, "Ev Idx": {n * 3}'
            name = f"aten::operation_{variety + depth}"
            yield _SPAN.format("cpu_op", name, *host, now + depth, 60 - 9 * depth - jitter(), args)
        for name in ("cudaStreamIsCapturing", "cudaLaunchKernel"):
            args = f'"External id": {n * 3}, "cbid": 211, "correlation": {n}'
            yield _SPAN.format("cuda_runtime", name, *host, now + len(name), 4 * jitter(), args)
        args = _KERNEL_ARGS.format(n, variety, variety / 7, variety / 3)
        name = f"void at::native::elementwise_kernel<{variety}, at::native::Functor<float> >(int)"
        if n % 100 == 99:
            name, args = (
                "ncclKernel_AllReduce_RING_LL_Sum_float",
                args + _COLLECTIVE_ARGS.format(ranks),
            )
        yield _SPAN.format("kernel", name, 0, 7, now + 30, 70 + jitter(), args)
        yield _FLOW.format("s", n, *host, now + 16, "")
        yield _FLOW.format("f", n, 0, 7, now + 30, ', "bp": "e"')
