"""Times a schedule that is already decided: a fixed order, or routes that are kept."""

from tracker.errors import TrackerError
from tracker.planning.stored import Kept
from tracker.scheduling.fixed_order import simulate_fixed_order
from tracker.scheduling.outcome import Outcome
from tracker.scheduling.problem import Problem
from tracker.scheduling.routed import AWARE, BASELINE, routed_outcome
from tracker.scheduling.shape import skipping_shape


def fixed_order_outcome(problem: Problem) -> Outcome:
    pipeline = problem.spec.pipeline
    if pipeline.order is None:
        raise TrackerError(
            "The spec has no schedule to simulate. Give pipeline.order (gpipe, 1f1b, interleaved "
            "or zero-bubble), or search for routes with `tracker plan`."
        )
    timeline = simulate_fixed_order(problem, pipeline.order)
    peak, broken = max(timeline.peak_held), []
    if pipeline.memory is not None and peak > pipeline.memory:
        node = timeline.peak_held.index(peak)
        broken.append(f"node {node} holds {peak:g} microbatches, over {pipeline.memory}")
    return Outcome(problem, pipeline.order, timeline, broken_rules=broken)


def kept_outcome(problem: Problem, kept: Kept) -> Outcome:
    shape, sizes = skipping_shape(problem), [len(stage) for stage in kept.placement]
    lanes = kept.lanes or []
    starters = min(sizes) if kept.strategy == BASELINE else sizes[0]
    route_length = len(sizes) if kept.strategy == BASELINE else shape.route_length
    changed = {
        "stage_sizes": problem.stage_sizes != sizes,
        "stages": problem.placement_is_fixed and problem.placement != kept.placement,
        "memory": len(lanes) != starters * shape.memory,
        "route_length": any(len(lane) != route_length for lane in lanes),
        # A schedule file may give one path to a node for the last strategy only.
        "routes_per_node": kept.strategy == AWARE
        and lanes != shape.lanes(lanes[:: shape.lanes_per_route]),
    }
    for key, differs in changed.items():
        if differs:
            raise TrackerError(
                f"The {kept.strategy} schedule does not fit this pipeline.{key}. Simulating keeps "
                "the placement and the routes; search for new ones with `tracker plan`."
            )
    return routed_outcome(problem, kept.strategy, kept.placement, lanes)
