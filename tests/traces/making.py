"""Small traces to test with. Times are in microseconds."""

import json

from tests.samples import START_US, written


def span(name, start, duration, cat="kernel", tid=7, pid=0, **args):
    event = {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid}
    return event | {"ts": START_US + start, "dur": duration} | ({"args": args} if args else {})


def step_mark(number, start, duration, pid=100):
    return span(f"ProfilerStep#{number}", start, duration, "user_annotation", pid, pid)


def profiler_text(events, rank=0, world=1, **trailer):
    header = {"schemaVersion": 1, "distributedInfo": {"rank": rank, "world_size": world}}
    return json.dumps(header | {"traceEvents": events} | trailer, indent=1)


def profiler_job(folder, *ranks):
    for rank, events in enumerate(ranks):
        written(folder / f"w{rank}.json", profiler_text(events, rank, len(ranks)))
    return folder


def gpipe_job(folder, stages=3, replicas=1, factors=None, skews=None, passes=1):
    """Three steps of two microbatches. `factors` scales a rank's forward and backward times."""
    world = stages * replicas
    events = [[] for _ in range(world)]

    def add(rank, lane, name, start, end, microbatch=None):
        event = {"name": name, "ph": "X", "pid": rank, "tid": lane, "dur": end - start}
        event["ts"] = START_US + start + (skews or {}).get(rank, 0)
        events[rank].append(
            event | ({} if microbatch is None else {"args": {"micro-batch": microbatch}})
        )

    def run_pass(ranks, backward, begin):
        word, arrivals = "backward" if backward else "forward", [begin, begin]
        for rank in ranks:
            length = round(10_000 * (factors or {}).get(rank, (1, 1))[backward])
            asked = free = begin
            for microbatch, arrival in enumerate(arrivals):
                if rank != ranks[0]:
                    add(rank, f"1. {word}-recv", "recv", asked, arrival, microbatch)
                asked, free = arrival, max(arrival, free) + length
                add(rank, f"2. {word}-compute", "comp", free - length, free, microbatch)
                if rank != ranks[-1]:
                    arrivals[microbatch] = free + 1_000
                    add(rank, f"3. {word}-send", "send", free, free + 1_000, microbatch)
        return free

    now = 0
    pipelines = [range(first, first + stages) for first in range(0, world, stages)]
    for _ in range(3):
        for _ in range(passes):
            now = max(run_pass(ranks, False, now) for ranks in pipelines)
            now = max(run_pass(ranks[::-1], True, now) for ranks in pipelines)
        for rank in range(world):
            if replicas > 1:
                add(rank, "7. optimizer-comm", "opt_allreduce", now, now + 5_000)
            add(rank, "8. optimizer-comp", "opt_comp", now + 5_000, now + 6_000)
        now += 6_000
    prefix = f"gpt3_gpipe_b2_1_s64_m64_l3_w{world}_p{stages}_{passes}_d{replicas}"
    for rank in range(world):
        written(folder / f"{prefix}_{rank}_tidy_profiling_real.json", json.dumps(events[rank]))
    return folder
