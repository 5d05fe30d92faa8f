"""The event-driven simulator of routed schedules.

`run_lanes` is plain Python over arrays. The search compiles it; a single timeline does not need to.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.scheduling.problem import Floats, Placement, Problem
from tracker.scheduling.timeline import (
    Operation,
    Phase,
    Timeline,
    Transfer,
    check_size,
    closing_operations,
)

Ints = NDArray[np.int64]
Routes = list[list[int]]

PHASES: tuple[Phase, ...] = ("forward", "loss", "backward")
FORWARD, LOSS, BACKWARD = range(3)


class Course(NamedTuple):
    """What every lane has to do, whatever its route. A turn is one of a lane's operations."""

    delays: Floats
    # By phase and node.
    work_s: Floats
    # By turn: the position in the route (with one turn to spare), the phase, and the rest after it.
    position: Ints
    phase: Ints
    rest_s: Floats
    # By lane: its row of the routes.
    route_of: Ints


class Clocks(NamedTuple):
    """The simulator's working memory."""

    free_s: Floats
    turn: Ints
    # A tournament tree over the lanes, whose root is the next to arrive anywhere.
    arrival_s: Floats
    arriving: Ints
    # By lane: when it would finish if it never waited again. The caller sets where this starts.
    projected_s: Floats
    # By lane and turn. Left empty, nothing is recorded.
    start_s: Floats


def course_of(problem: Problem, route_length: int, rounds: int, route_of: Ints) -> Course:
    check_size(len(route_of) * rounds * (2 * route_length + 1))
    outward = list(range(route_length))
    phases = [FORWARD] * route_length + [LOSS] + [BACKWARD] * route_length
    rests = [problem.launch_rest_s] + [problem.rest_s] * 2 * route_length
    return Course(
        delays=problem.delays,
        work_s=np.stack([problem.forward_s, problem.loss_s, problem.backward_s]),
        position=np.array([*outward, 0, *reversed(outward)] * rounds + [0]),
        phase=np.array(phases * rounds),
        rest_s=np.array(rests * rounds, dtype=np.float64),
        route_of=route_of,
    )


def clocks_for(course: Course, recorded: bool = False) -> Clocks:
    lanes = len(course.route_of)
    tree = 2 << (lanes - 1).bit_length()
    return Clocks(
        free_s=np.zeros(len(course.delays)),
        turn=np.zeros(lanes, dtype=np.int64),
        arrival_s=np.zeros(tree),
        arriving=np.zeros(tree, dtype=np.int64),
        projected_s=np.zeros(lanes),
        start_s=np.zeros((lanes if recorded else 0, len(course.phase))),
    )


def run_lanes(
    course: Course, routes: Ints, clocks: Clocks, mean_weight: float, limit: float
) -> float:
    """Serve operations in order of arrival, the lower lane first in a tie; return the last end.

    Give up, and return infinity, once the lanes' finishes must score above `limit`. The score
    blends the latest finish with the mean, which has the weight `mean_weight`.
    """
    delays, work_s, position, phase, rest_s, route_of = course
    free_s, turn, arrival_s, arriving, projected_s, start_s = clocks
    lanes, turns, leaves = len(route_of), len(phase), len(arriving) // 2

    free_s.fill(0.0)
    turn.fill(0)
    for lane in range(leaves):
        arrival_s[leaves + lane] = 0.0 if lane < lanes else np.inf
        arriving[leaves + lane] = lane
    for match in range(leaves - 1, 0, -1):
        arrival_s[match], arriving[match] = arrival_s[2 * match], arriving[2 * match]
    latest = total = finish = 0.0
    for lane in range(lanes):
        latest, total = max(latest, projected_s[lane]), total + projected_s[lane]
    latest_weight, total_weight = 1 - mean_weight, mean_weight / lanes

    now, lane = 0.0, 0
    for _ in range(lanes * turns):
        done, route = turn[lane], route_of[lane]
        node = routes[route, position[done]]
        start = max(now, free_s[node])
        end = start + work_s[phase[done], node]
        free_s[node] = end + rest_s[done]
        finish = max(finish, end)
        turn[lane] = done + 1
        if len(start_s):
            start_s[lane, done] = start

        projected_s[lane] += start - now
        latest, total = max(latest, projected_s[lane]), total + start - now
        if latest_weight * latest + total_weight * total > limit:
            return np.inf

        now = end + delays[node, routes[route, position[done + 1]]] if done + 1 < turns else np.inf
        match = leaves + lane
        while match > 1:
            arrival_s[match], arriving[match] = now, lane
            rival_s, rival = arrival_s[match ^ 1], arriving[match ^ 1]
            beaten = (rival_s < now) | ((rival_s == now) & (rival < lane))
            now, lane = min(now, rival_s), rival if beaten else lane
            match >>= 1
    return finish


def simulate_routes(
    problem: Problem, placement: Placement, routes: Routes, rounds: int
) -> Timeline:
    """Each lane sends `rounds` microbatches along its route, one after another."""
    length = len(routes[0])
    course = course_of(problem, length, rounds, np.arange(len(routes)))
    clocks = clocks_for(course, recorded=True)
    pipeline_s = float(run_lanes(course, np.array(routes), clocks, 0.0, np.inf))

    work_s, positions = course.work_s.tolist(), course.position.tolist()
    operations, transfers = [], []
    for lane, route in enumerate(routes):
        turns = zip(course.phase.tolist(), clocks.start_s[lane].tolist(), strict=True)
        for turn, (phase, start_s) in enumerate(turns):
            node, following = route[positions[turn]], route[positions[turn + 1]]
            microbatch = lane * rounds + turn // (2 * length + 1)
            end_s = start_s + work_s[phase][node]
            operations.append(Operation(node, PHASES[phase], start_s, end_s, microbatch))
            if following != node:
                arrival_s = end_s + float(problem.delays[node, following])
                transfers.append(
                    Transfer(node, following, PHASES[phase], end_s, arrival_s, microbatch)
                )
    return Timeline(
        placement=placement,
        operations=operations + closing_operations(problem, placement, pipeline_s),
        transfers=transfers,
        microbatches=len(routes) * rounds,
        pipeline_s=pipeline_s,
        sync_s=float(problem.sync_seconds(placement).max()),
        peak_held=_peak_held(operations, problem.nodes),
    )


def _peak_held(operations: list[Operation], nodes: int) -> list[float]:
    """A node holds a microbatch from its forward pass to its backward pass."""
    held, peak = [0.0] * nodes, [0.0] * nodes
    for operation in sorted(operations, key=lambda operation: operation.start_s):
        held[operation.node] += {"forward": 1, "backward": -1}.get(operation.phase, 0)
        peak[operation.node] = max(peak[operation.node], held[operation.node])
    return peak
