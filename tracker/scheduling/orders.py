"""The sequence of passes that each stage runs under a fixed order."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Literal, NamedTuple, TypeAlias

Order: TypeAlias = Literal["gpipe", "1f1b", "interleaved", "zero-bubble"]


class Task(NamedTuple):
    phase: Literal["forward", "backward", "weight"]
    microbatch: int
    chunk: int = 0


def tasks_of(order: Order, stage: int, stages: int, microbatches: int, chunks: int) -> list[Task]:
    """Every order runs some forward passes ahead, and then takes turns. They differ in how many."""
    if order == "gpipe":
        ahead = microbatches
    elif chunks > 1:
        ahead = 2 * (stages - 1 - stage) + (chunks - 1) * stages
    else:
        ahead = stages - 1 - stage
    turns = list(_turns(stages, microbatches, chunks))
    tasks = [Task("forward", *turn) for turn in turns[:ahead]]
    for number, (microbatch, chunk) in enumerate(turns):
        if ahead + number < len(turns):
            tasks.append(Task("forward", *turns[ahead + number]))
        tasks.append(Task("backward", microbatch, chunks - 1 - chunk))
        # ZB-H1 keeps one weight pass in hand for each earlier stage, to fill the final bubble.
        if order == "zero-bubble" and microbatch >= stage:
            tasks.append(Task("weight", microbatch - stage))
    if order == "zero-bubble":
        tasks += [
            Task("weight", late) for late in range(max(microbatches - stage, 0), microbatches)
        ]
    return tasks


def _turns(stages: int, microbatches: int, chunks: int) -> Iterator[tuple[int, int]]:
    """Groups of one microbatch for each stage go through every chunk before the next group."""
    for first in range(0, microbatches, stages):
        for chunk in range(chunks):
            for microbatch in range(first, min(first + stages, microbatches)):
                yield microbatch, chunk


def peak_held(tasks: list[Task], chunks: int) -> float:
    """A stage holds activations until their last use. A chunk's are a share of a microbatch's."""
    change = {"forward": 1, tasks[-1].phase: -1}
    return max(accumulate(change.get(task.phase, 0) for task in tasks)) / chunks
