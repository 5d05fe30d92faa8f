"""Which pipeline a step's passes come from: its stages, its order and its microbatches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise, zip_longest

from tracker.errors import TrackerError
from tracker.scheduling.calibration.passes import Span, Step
from tracker.scheduling.orders import Order, tasks_of


class NotAPipelineError(TrackerError):
    """Its message is the reason, to follow the name of the run."""


@dataclass(frozen=True)
class Layout:
    # The ranks of each stage. Those in the same position make up one replica.
    placement: list[list[int]]
    order: Order
    chunks: int
    # For each replica, each time that the pipeline fills.
    microbatches: int
    accumulation_steps: int
    # Whether every rank ran its passes just as the order does. Otherwise it is the nearest order.
    is_exact: bool

    @property
    def ranks(self) -> list[int]:
        return sorted(rank for stage in self.placement for rank in stage)

    @property
    def replicas(self) -> list[tuple[int, ...]]:
        return list(zip(*self.placement, strict=True))


def recognise(step: Step, stage_of: Mapping[int, int]) -> Layout:
    """`stage_of` has the ranks whose stage is recorded."""
    _check_counts(step)
    if step.passes.keys() <= stage_of.keys():
        placement = _recorded_placement({rank: stage_of[rank] for rank in step.passes})
    else:
        placement = _inferred_placement(step)

    first_stage = step.passes[placement[0][0]]
    rounds = _times_drained(first_stage)
    forwards = step.of_phase(placement[0][0], "forward")
    turns = len(forwards) // rounds
    numbers = {span.microbatch for span in forwards[:turns]}
    chunks = None if None in numbers else turns // len(numbers)
    splits = any(span.phase == "weight" for span in first_stage)

    def differences(order: Order, chunks: int) -> int:
        count = 0
        for stage, ranks in enumerate(placement):
            tasks = tasks_of(order, stage, len(placement), turns // chunks, chunks)
            expected = [task.phase for task in tasks] * rounds
            for rank in ranks:
                found = [span.phase for span in step.passes[rank]]
                count += sum(a != b for a, b in zip_longest(expected, found))
        return count

    candidates = {key: differences(*key) for key in _orders(len(placement), turns, chunks, splits)}
    if not candidates or len(forwards) % rounds:
        raise NotAPipelineError(
            "its passes follow none of the orders gpipe, 1f1b, interleaved and zero-bubble"
        )
    order, chunks = best = min(candidates, key=candidates.__getitem__)
    return Layout(placement, order, chunks, turns // chunks, rounds, candidates[best] == 0)


def _orders(
    stages: int, turns: int, chunks: int | None, splits: bool
) -> Iterator[tuple[Order, int]]:
    if chunks in (None, 1):
        plain: list[Order] = ["zero-bubble"] if splits else ["1f1b", "gpipe"]
        yield from ((order, 1) for order in plain)
    for count in range(2, turns // stages + 1):
        if chunks in (None, count) and turns % (count * stages) == 0 and not splits:
            yield "interleaved", count


def _check_counts(step: Step) -> None:
    if len(step.passes) < 2:
        raise NotAPipelineError("fewer than two ranks have forward and backward passes")
    first = min(step.passes)
    expected = len(step.of_phase(first, "forward"))
    for rank in step.passes:
        forward, backward = (len(step.of_phase(rank, phase)) for phase in ("forward", "backward"))
        if forward != backward or not forward:
            raise NotAPipelineError(
                f"rank {rank} runs {forward} forward and {backward} backward passes in a step"
            )
        if forward != expected:
            raise NotAPipelineError(
                f"rank {first} runs {expected} forward passes in a step, and rank {rank} {forward}"
            )


def _recorded_placement(stage_of: dict[int, int]) -> list[list[int]]:
    stages = sorted(set(stage_of.values()))
    if len(stages) == 1:
        raise NotAPipelineError("all its ranks hold the same stage")
    placement = [[rank for rank in stage_of if stage_of[rank] == stage] for stage in stages]
    if stages != list(range(len(stages))) or len(set(map(len, placement))) > 1:
        raise NotAPipelineError(
            f"its stages {stages} have the ranks {placement}, so some rank's passes are missing"
        )
    return placement


def _inferred_placement(step: Step) -> list[list[int]]:
    """A stage waits for its first gradient while the next runs both its passes.

    That compares only durations, so it holds whatever the clocks say.
    """
    wait_s, busy_s = {}, {}
    for rank in step.passes:
        forward, backward = (step.of_phase(rank, phase)[0] for phase in ("forward", "backward"))
        wait_s[rank] = backward.start_s - forward.end_s
        busy_s[rank] = backward.end_s - forward.start_s
    for replicas in _groupings(sorted(step.passes)):
        chains = [sorted(ranks, key=wait_s.__getitem__, reverse=True) for ranks in replicas]
        if all(busy_s[b] <= wait_s[a] for chain in chains for a, b in pairwise(chain)):
            return [list(stage) for stage in zip(*chains, strict=True)]
    raise NotAPipelineError(
        "its ranks do not wait for one another's passes, as in plain data-parallel training"
    )


def _groupings(ranks: list[int]) -> Iterator[list[list[int]]]:
    """Launchers number ranks replica by replica, or stage by stage."""
    for count in range(1, len(ranks) // 2 + 1):
        stages, left_over = divmod(len(ranks), count)
        if not left_over:
            yield [ranks[first : first + stages] for first in range(0, len(ranks), stages)]
            yield [ranks[first::count] for first in range(count)]


def _times_drained(passes: list[Span]) -> int:
    changes = [1 if span.phase == "forward" else -1 for span in passes if span.phase != "weight"]
    return list(accumulate(changes)).count(0)
