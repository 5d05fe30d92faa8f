"""Times a schedule that is already decided."""

from tracker.scheduling.outcome import Outcome
from tracker.scheduling.problem import Problem


def fixed_order_outcome(problem: Problem) -> Outcome:
    from tracker.scheduling.fixed_order import simulate_fixed_order

    timeline = simulate_fixed_order(problem)
    memory, peak = problem.spec.pipeline.memory, max(timeline.peak_held)
    broken = []
    if memory is not None and peak > memory:
        broken.append(
            f"node {timeline.peak_held.index(peak)} holds {peak:g} microbatches, over {memory}"
        )
    return Outcome(problem, str(problem.spec.pipeline.order), timeline, broken_rules=broken)
