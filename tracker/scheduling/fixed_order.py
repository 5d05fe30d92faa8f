"""The simulator of fixed orders. A pass starts once its node is free and its input has arrived."""

from collections import deque

import numpy as np

from tracker.errors import TrackerError
from tracker.scheduling.orders import Order, Task, peak_held, tasks_of
from tracker.scheduling.problem import Floats, Problem
from tracker.scheduling.timeline import (
    Operation,
    Timeline,
    Transfer,
    check_size,
    closing_operations,
)

# Of a backward pass, the part that works out the weights' gradients: one product of two.
WEIGHT_SHARE = 0.5


def simulate_fixed_order(problem: Problem, order: Order) -> Timeline:
    pipeline, placement = problem.spec.pipeline, problem.placement
    # Keys of other orders are ignored, so that a matrix can vary the order alone.
    chunks = pipeline.chunks if order == "interleaved" else 1
    rounds = pipeline.accumulation_steps or 1
    _check_shape(problem, order, chunks, rounds)
    stages, microbatches = len(placement), pipeline.microbatches
    tasks = [tasks_of(order, stage, stages, microbatches, chunks) for stage in range(stages)]
    stretches = [tasks]
    if order == "gpipe" and pipeline.barrier:
        stretches = [[own[:microbatches] for own in tasks], [own[microbatches:] for own in tasks]]

    cluster = _Cluster(problem, order, chunks, rounds)
    for round_number in range(rounds):
        for stretch in stretches:
            cluster.run_together(stretch, round_number * microbatches)

    pipeline_s = cluster.end_s()
    operations = cluster.operations + closing_operations(problem, placement, pipeline_s)
    if overhead_s := problem.spec.model.step_overhead_s:
        end_s = max(operation.end_s for operation in operations)
        operations += [Operation(n, "overhead", end_s, end_s + overhead_s) for n in cluster.seats]
    peaks = [peak_held(own, chunks) for own in tasks]
    return Timeline(
        placement=placement,
        operations=operations,
        transfers=cluster.transfers,
        microbatches=microbatches * rounds * len(placement[0]),
        pipeline_s=pipeline_s,
        sync_s=float(problem.sync_seconds(placement).max()),
        peak_held=[peaks[cluster.seats[node][0]] for node in range(problem.nodes)],
    )


def _check_shape(problem: Problem, order: Order, chunks: int, rounds: int) -> None:
    sizes, microbatches = problem.stage_sizes, problem.spec.pipeline.microbatches
    if len(set(sizes)) > 1:
        raise TrackerError(
            f"The {order} order needs as many replicas of each stage, not {sizes}. "
            "Make the sizes equal, or search for routes with `tracker plan`."
        )
    if chunks > 1 and microbatches % len(sizes):
        below = microbatches - microbatches % len(sizes)
        raise TrackerError(
            f"The interleaved order sends microbatches in groups of {len(sizes)}, one for each "
            f"stage, and {microbatches} is no multiple of that. Set pipeline.microbatches to "
            f"{f'{below} or ' if below else ''}{below + len(sizes)}."
        )
    check_size(sum(sizes) * microbatches * rounds * chunks * (3 if order == "zero-bubble" else 2))


def _chunk_seconds(whole_s: Floats, problem: Problem, chunks: int) -> list[list[float]]:
    """Chunks share a node's layers, but not the embedding at one end or the loss at the other.

    Those are taken to be whatever the end stages need beyond the stages between them.
    """
    seconds = np.repeat(whole_s[:, np.newaxis] / chunks, chunks, axis=1)
    has_ends = chunks > 1 and len(problem.placement) > 1
    for first, *middle, last in zip(*problem.placement, strict=True) if has_ends else ():
        layers_s = np.median(whole_s[middle]) if middle else min(whole_s[first], whole_s[last])
        for node, chunk in ((first, 0), (last, -1)):
            extra_s = max(whole_s[node] - layers_s, 0)
            seconds[node] -= extra_s / chunks
            seconds[node, chunk] += extra_s
    return seconds.tolist()


class _Cluster:
    def __init__(self, problem: Problem, order: Order, chunks: int, rounds: int) -> None:
        model = problem.spec.model
        self.problem, self.chunks = problem, chunks
        self.microbatches = problem.spec.pipeline.microbatches * rounds
        # Each node's stage and replica.
        self.seats = {
            node: (stage, replica)
            for stage, nodes in enumerate(problem.placement)
            for replica, node in enumerate(nodes)
        }
        weight_share = (model.weight_share or WEIGHT_SHARE) if order == "zero-bubble" else 0
        self.work_s = {
            "forward": _chunk_seconds(problem.forward_s, problem, chunks),
            "backward": _chunk_seconds(problem.backward_s * (1 - weight_share), problem, chunks),
            "weight": _chunk_seconds(problem.backward_s * weight_share, problem, chunks),
        }
        self.rest_s = problem.each_node("rest_s")
        last = Task("weight" if weight_share else "backward", self.microbatches - 1)
        self.extra_s = {
            Task("forward", 0): problem.each_node("first_forward_extra_s"),
            last: problem.each_node("last_backward_extra_s"),
        }
        self.free_s = [0.0] * problem.nodes
        self.link_free_s: dict[tuple[int, int], float] = {}
        self.arrival_s: dict[tuple[int, Task], float] = {}
        self.operations: list[Operation] = []
        self.transfers: list[Transfer] = []

    def end_s(self) -> float:
        return max((operation.end_s for operation in self.operations), default=0.0)

    def run_together(self, tasks: list[list[Task]], first_microbatch: int) -> None:
        """Run each stage's tasks on its nodes, once all that came before has ended everywhere."""
        start_s = self.end_s()
        self.free_s = [max(free_s, start_s) for free_s in self.free_s]
        numbered = [
            [task._replace(microbatch=first_microbatch + task.microbatch) for task in own]
            for own in tasks
        ]
        queues = {node: deque(numbered[stage]) for node, (stage, _) in self.seats.items()}
        woken = list(queues)
        while woken:
            node = woken.pop()
            while queues[node] and self._has_input(node, queues[node][0]):
                woken += self._run(node, queues[node].popleft())

    def _has_input(self, node: int, task: Task) -> bool:
        return (node, task) in self.arrival_s or self._neighbour(node, task, -1) is None

    def _neighbour(self, node: int, task: Task, direction: int) -> tuple[int, Task] | None:
        """Who runs the same pass next (1), or ran it before (-1). Chunks wrap round the stages."""
        placement, (stage, replica) = self.problem.placement, self.seats[node]
        step = direction if task.phase == "forward" else -direction
        chunk, stage = divmod(task.chunk * len(placement) + stage + step, len(placement))
        if task.phase == "weight" or not 0 <= chunk < self.chunks:
            return None
        return placement[stage][replica], Task(task.phase, task.microbatch, chunk)

    def _run(self, node: int, task: Task) -> list[int]:
        """Returns the nodes that get an input from it."""
        start_s = max(self.free_s[node], self.arrival_s.pop((node, task), 0.0))
        end_s = start_s + self.work_s[task.phase][node][task.chunk]
        if task in self.extra_s:
            end_s += self.extra_s[task][node]
        self.free_s[node] = end_s + self.rest_s[node]
        microbatch = self.seats[node][1] * self.microbatches + task.microbatch
        chunk = task.chunk if self.chunks > 1 else None
        self.operations.append(Operation(node, task.phase, start_s, end_s, microbatch, chunk))

        if (following := self._neighbour(node, task, 1)) is None:
            return []
        receiver = following[0]
        sent_s = max(end_s, self.link_free_s.get((node, receiver), 0.0))
        self.link_free_s[node, receiver] = sent_s + self._link_busy_s(node, receiver)
        arrival_s = self.arrival_s[following] = sent_s + float(self.problem.delays[node, receiver])
        self.transfers.append(Transfer(node, receiver, task.phase, sent_s, arrival_s, microbatch))
        return [receiver]

    def _link_busy_s(self, source: int, destination: int) -> float:
        """A link carries one message at a time each way. Latency, where it is known, overlaps."""
        problem, hop = self.problem, (source, destination)
        if problem.network is None or problem.spec.cluster.hop_s is not None:
            return float(problem.delays[hop])
        return float(problem.delays[hop] - problem.network.latency_s[hop])
