"""Small input files whose answers can be added up by hand."""

import json
from datetime import timedelta

JOB = "gpt3_gpipe_b2_1_s128_m128_l2_w{0}_p{0}_1_d1"
START_US = 1_700_000_000_000_000


def epoch_log(path, seconds=(60, 120), total=True):
    lines = ["GPU memory allocated: 1000", "Model size: 10", "Batch size: 32"]
    lines += [f"Epoch {n}: {timedelta(seconds=s)}" for n, s in enumerate(seconds, 1)]
    lines += [f"Total elapsed: {timedelta(seconds=sum(seconds))}"] * total
    return written(path, "\n".join(lines) + "\n")


def rank_trace(folder, rank, *, world=2, steps=2, start_us=START_US, forward_us=100_000):
    """Each step lasts 1 s: a forward pass, a backward pass of 0.2 s, and 0.1 s of optimizer."""
    spans = [
        ("2. forward-compute", "comp", 0, forward_us),
        ("5. backward-compute", "comp", 500_000, 200_000),
        ("7. optimizer-step", "opt", 900_000, 100_000),
    ]
    events = [
        {"name": name, "ph": "X", "pid": rank, "tid": lane, "dur": duration}
        | {"ts": start_us + step * 1_000_000 + offset, "args": {"micro-batch": 0}}
        for step in range(steps)
        for lane, name, offset, duration in spans
    ]
    return written(folder / f"{JOB.format(world)}_{rank}_real.json", json.dumps(events))


def pipeline_trace(folder, *, world=2, **options):
    for rank in range(world):
        rank_trace(folder, rank, world=world, **options)
    return folder


def gpu_monitor(path):
    header = "timestamp, index, utilization.gpu [%]\n"
    return written(
        path, header + "".join(f"2026/01/25 09:17:3{s}.000, 0, 50 %\n" for s in range(3))
    )


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path
