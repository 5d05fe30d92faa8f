"""The routing strategies, and the outcome of a schedule whose routes are known."""

from tracker.scheduling.outcome import Outcome
from tracker.scheduling.problem import Placement, Problem
from tracker.scheduling.rules import broken_rules
from tracker.scheduling.shape import baseline_shape, skipping_shape
from tracker.scheduling.slots import Routes, simulate_routes

BASELINE = "baseline"
BLIND = "topology-blind"
UNAWARE = "collision-unaware"
AWARE = "collision-aware"
STRATEGIES = (BASELINE, BLIND, UNAWARE, AWARE)


def routed_outcome(problem: Problem, strategy: str, placement: Placement, slots: Routes) -> Outcome:
    shape = baseline_shape(problem) if strategy == BASELINE else skipping_shape(problem)
    timeline = simulate_routes(problem, placement, slots, shape.rounds)
    broken = broken_rules(placement, slots, shape.memory, shape.route_length)
    return Outcome(problem, strategy, timeline, slots, broken)
