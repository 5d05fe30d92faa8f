"""What the gaps between passes show: hops where a rank waited, and rests where it did not."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple, TypeAlias

from tracker.scheduling.calibration.layout import Layout
from tracker.scheduling.calibration.passes import Step
from tracker.scheduling.orders import tasks_of

# Two ranks, in the sequence that a forward pass visits them.
Hop: TypeAlias = tuple[int, int]


class Start(NamedTuple):
    """A pass's start, and the two things that it had to wait for."""

    rank: int
    phase: str
    start_s: float
    # When the rank's pass before it ended. None if the pipeline had stopped in between.
    free_s: float | None
    # When its input was made, and over which hop it came. None if it needs nothing from a peer.
    made_s: float | None
    hop: Hop | None


def starts_of(step: Step, layout: Layout) -> Iterator[Start]:
    for replica in layout.replicas:
        for stage, rank in enumerate(replica):
            inputs = {
                phase: iter(_inputs(step, layout, replica, stage, phase))
                for phase in ("forward", "backward")
            }
            passes = step.passes[rank]
            # At a barrier, a rank waits for more than its input.
            stretches = layout.accumulation_steps * (2 if layout.order == "gpipe" else 1)
            for number, span in enumerate(passes):
                made_s, hop = next(inputs[span.phase]) if span.phase in inputs else (None, None)
                opens = number % max(len(passes) // stretches, 1) == 0
                free_s = None if opens else passes[number - 1].end_s
                yield Start(rank, span.phase, span.start_s, free_s, made_s, hop)


def _inputs(
    step: Step, layout: Layout, replica: tuple[int, ...], stage: int, phase: str
) -> list[tuple[float | None, Hop | None]]:
    """Every stage runs the passes of one direction in the same sequence."""
    stages, back = len(replica), -1 if phase == "forward" else 1
    wraps, sender = divmod(stage + back, stages)
    ranks = replica[sender], replica[stage]
    hop = ranks if phase == "forward" else (ranks[1], ranks[0])
    tasks = tasks_of(layout.order, stage, stages, layout.microbatches, layout.chunks)
    turns = [
        (round_number, task.microbatch, task.chunk)
        for round_number in range(layout.accumulation_steps)
        for task in tasks
        if task.phase == phase
    ]
    made = dict(zip(turns, step.of_phase(replica[sender], phase), strict=True))
    sources = [made.get((*turn[:2], turn[2] + wraps)) for turn in turns]
    return [(source.end_s, hop) if source else (None, None) for source in sources]


def mend_clocks(steps: list[Step], layout: Layout) -> dict[int, float]:
    """Move each clock that has a pass start before its input exists. Returns the moves by rank."""
    closest: dict[tuple[Hop, str], dict[int, float]] = defaultdict(dict)
    for number, step in enumerate(steps):
        for start in starts_of(step, layout):
            if start.hop and start.made_s is not None:
                gaps, gap_s = closest[start.hop, start.phase], start.start_s - start.made_s
                gaps[number] = min(gaps.get(number, gap_s), gap_s)
    moved = {}
    for replica in layout.replicas:
        shift_s = 0.0
        for hop in pairwise(replica):
            there_s, back_s = (median(closest[hop, p].values()) for p in ("forward", "backward"))
            if min(there_s, back_s) < 0:
                shift_s += (back_s - there_s) / 2
            moved[hop[1]] = shift_s
            for step in steps:
                step.shift(hop[1], shift_s)
    return moved


def hop_seconds(starts: list[Start]) -> dict[Hop, float]:
    """Only a receiver that was idle shows a hop without any queueing.

    What is left of a clock's error adds to one direction and takes from the other, so the mean
    of the two is free of it.
    """
    gaps: dict[Hop, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for start in starts:
        if start.hop is None or start.made_s is None:
            continue
        if start.free_s is None or start.free_s <= start.made_s:
            gaps[start.hop][start.phase].append(start.start_s - start.made_s)
    return {hop: max(fmean(map(median, both.values())), 0) for hop, both in gaps.items()}


def rest_seconds(starts: list[Start], hop_s: dict[Hop, float]) -> dict[int, float]:
    """The mean gap before a rank's passes whose input was there already."""
    gaps = defaultdict(list)
    # Of the latest message on each link, behind which the next one queues.
    arrived_s: dict[tuple[Hop, str], float] = {}
    for start in starts:
        ready_s = -math.inf
        if start.hop and start.made_s is not None:
            link = start.hop, start.phase
            sent_s = max(start.made_s, arrived_s.get(link, -math.inf))
            ready_s = arrived_s[link] = min(sent_s + hop_s.get(start.hop, 0), start.start_s)
        if start.free_s is not None and ready_s <= start.free_s:
            gaps[start.rank].append(start.start_s - start.free_s)
    return {rank: max(fmean(own), 0) for rank, own in gaps.items()}


def has_barrier(steps: list[Step], layout: Layout) -> bool:
    """Whether, in most steps, no backward pass began until every replica's forward ones ended."""

    def waited(step: Step) -> bool:
        forwards = [step.of_phase(rank, "forward")[layout.microbatches - 1] for rank in last_stage]
        backward_s = min(step.of_phase(rank, "backward")[0].start_s for rank in last_stage)
        clock_error_s = min(span.seconds for span in forwards) / 100
        return backward_s + clock_error_s >= max(span.end_s for span in forwards)

    last_stage = layout.placement[-1]
    return 2 * sum(map(waited, steps)) > len(steps)
