"""The figures of a spec, each measured on its own. None is adjusted to make the replay agree."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean, median, pstdev
from typing import Any

from tracker.scheduling.calibration import gaps
from tracker.scheduling.calibration.layout import Layout
from tracker.scheduling.calibration.passes import Span, Step

# A pass counts as longer than its like past this many standard errors and this share.
SIGNIFICANT_ERRORS = 3
SIGNIFICANT_SHARE = 0.01
# Replicas share one figure for a hop unless theirs differ by this much of a forward pass.
UNEQUAL_HOP_SHARE = 0.25
# Clocks that differ by less of a step than this are not worth a mention.
NOTABLE_SKEW_SHARE = 0.02


@dataclass
class Fit:
    """The sections of a spec, and a sentence for each thing that the run could not show."""

    cluster: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    pipeline: dict[str, Any] = field(default_factory=dict)
    unobserved: list[str] = field(default_factory=list)


def fit_steps(steps: list[Step], durations_s: list[float], layout: Layout) -> Fit:
    fit = Fit()
    # Steps were timed on the clocks as they are, so this comes before mending them.
    outside_s = median(
        seconds - _pipeline_s(step) for step, seconds in zip(steps, durations_s, strict=True)
    )
    skew_s = max(map(abs, gaps.mend_clocks(steps, layout).values()))
    if skew_s > NOTABLE_SKEW_SHARE * median(durations_s):
        fit.unobserved.append(
            f"A common clock: the ranks' clocks differ by up to {skew_s:.2g} s. The hops allow "
            "for that, but the measured step times may be off by as much."
        )
    _fit_pipeline(fit, steps, layout)
    _fit_passes(fit, steps, layout)
    _fit_gaps(fit, steps, layout)
    _fit_closing(fit, steps, layout, outside_s)
    return fit


def _fit_pipeline(fit: Fit, steps: list[Step], layout: Layout) -> None:
    fit.pipeline = {
        "order": layout.order,
        "stage_sizes": [len(stage) for stage in layout.placement],
        "microbatches": layout.microbatches,
        "chunks": layout.chunks,
        "barrier": layout.order == "gpipe" and gaps.has_barrier(steps, layout),
    }
    if layout.accumulation_steps > 1:
        fit.pipeline["accumulation_steps"] = layout.accumulation_steps
    if not layout.is_exact:
        fit.unobserved.append(
            f"The order: the passes follow no known one exactly, and {layout.order} is the nearest."
        )
    if layout.microbatches == 1:
        fit.unobserved.append("The order: gpipe and 1f1b run a single microbatch the same way.")
    if layout.order == "gpipe" and len(layout.replicas) == 1:
        fit.unobserved.append("Whether there is a barrier: one replica runs the same either way.")


def _fit_passes(fit: Fit, steps: list[Step], layout: Layout) -> None:
    """The first forward pass and the last backward one hold up the whole pipeline.

    Whatever they do once in a step, such as casting weights, is therefore kept out of the mean.
    """
    last_phase = "weight" if layout.order == "zero-bubble" else "backward"
    microbatches = layout.microbatches * layout.accumulation_steps

    def each_rank(phase: str, place: int | None) -> tuple[list[float], list[float]]:
        usual, extra = [], []
        for rank in layout.ranks:
            seconds = [[span.seconds for span in step.of_phase(rank, phase)] for step in steps]
            extra.append(0.0 if place is None else _extra_s(seconds, place, layout))
            usual.append((fmean(map(sum, seconds)) - extra[-1]) / microbatches)
        return usual, extra

    forward_s, first_extra_s = each_rank("forward", 0)
    backward_s, last_extra_s = each_rank(last_phase, -1)
    fit.model = {"forward_s": forward_s, "backward_s": backward_s}
    if last_phase == "weight":
        input_s, weight_s = each_rank("backward", None)[0], backward_s
        fit.model["backward_s"] = [a + b for a, b in zip(input_s, weight_s, strict=True)]
        fit.model["weight_share"] = sum(weight_s) / sum(fit.model["backward_s"])
    else:
        fit.unobserved.append(
            "How a backward pass splits: zero-bubble takes half of it to be weight gradients."
        )
    extras = {"first_forward_extra_s": first_extra_s, "last_backward_extra_s": last_extra_s}
    fit.model |= {key: seconds for key, seconds in extras.items() if any(seconds)}


def _extra_s(seconds: list[list[float]], place: int, layout: Layout) -> float:
    """How much longer the first (0) or last (-1) pass of a step is than others of its chunk."""
    inward = [own if place == 0 else own[::-1] for own in seconds]
    stages = len(layout.placement)
    alike = [turn for turn in range(1, len(inward[0])) if turn // stages % layout.chunks == 0]
    if not alike:
        return 0.0
    others = [own[turn] for own in inward for turn in alike]
    extra_s = median(own[0] for own in inward) - fmean(others)
    error_s = pstdev(others) / len(inward) ** 0.5
    least_s = max(SIGNIFICANT_ERRORS * error_s, SIGNIFICANT_SHARE * fmean(others))
    return extra_s if extra_s > least_s else 0.0


def _fit_gaps(fit: Fit, steps: list[Step], layout: Layout) -> None:
    starts = [start for step in steps for start in gaps.starts_of(step, layout)]
    hop_s = gaps.hop_seconds(starts)
    fit.cluster["hop_s"] = _hops(hop_s, layout, median(fit.model["forward_s"]))
    if layout.chunks == 1:
        fit.unobserved.append(
            "The cost of more chunks: interleaved divides a rank's time among them, and takes "
            "the hop from the last stage back to the first to be like the others."
        )
    rest_s = gaps.rest_seconds(starts, hop_s)
    usual_s = median(rest_s.values() or [0.0])
    fit.model["rest_s"] = [rest_s.get(rank, usual_s) for rank in layout.ranks]
    if waiting := [str(rank) for rank in layout.ranks if rank not in rest_s]:
        fit.unobserved.append(
            f"The rest between passes on rank {', '.join(waiting)}, which always had to wait. "
            f"It is taken to be {'the median of the others' if rest_s else '0'}."
        )


def _hops(hop_s: dict[gaps.Hop, float], layout: Layout, forward_s: float) -> list[Any]:
    """One figure for each stage, or a row for each rank where the replicas' links differ."""
    usual_s, placement = fmean(hop_s.values()), layout.placement
    stages = len(placement) if layout.chunks > 1 and len(placement) > 2 else len(placement) - 1
    by_stage = [
        [hop_s.get(hop, usual_s) for hop in zip(here, there, strict=True)]
        for here, there in zip(placement[:stages], placement[1:] + placement[:1], strict=False)
    ]
    if all(max(own) - min(own) <= UNEQUAL_HOP_SHARE * forward_s for own in by_stage):
        return [fmean(own) for own in by_stage]
    return [
        [0.0 if a == b else hop_s.get((a, b), hop_s.get((b, a), usual_s)) for b in layout.ranks]
        for a in layout.ranks
    ]


def _fit_closing(fit: Fit, steps: list[Step], layout: Layout, outside_s: float) -> None:
    """`outside_s` is the part of a step before its first pass and after its last."""
    optimizer_s = [
        fmean(_covered_s(_closing(step, rank, "optimizer")) for step in steps)
        for rank in layout.ranks
    ]
    exchanges = [_exchange_seconds(step, layout) for step in steps]
    sync_s = [fmean(exchange[rank] for exchange in exchanges) for rank in layout.ranks]
    fit.model |= {
        "optimizer_s": optimizer_s,
        "sync_s": sync_s,
        "step_overhead_s": max(outside_s - max(sync_s) - max(optimizer_s), 0.0),
    }
    if not any(optimizer_s):
        fit.unobserved.append("The optimizer: no span records it, so optimizer_s is 0.")
    if not any(span.phase == "sync" for own in steps[0].closing.values() for span in own):
        fit.unobserved.append(
            "The gradient exchange: no span records one, so sync_s is 0. Replicas will need it."
        )


def _exchange_seconds(step: Step, layout: Layout) -> dict[int, float]:
    """What each rank's exchange adds to the step.

    That leaves out waiting for a slower replica, and any part that other work hides.
    """

    def after(rank: int, start_s: float) -> float:
        updating_s = _covered_s(_closing(step, rank, "optimizer"), start_s)
        return _covered_s(step.closing.get(rank, []), start_s) - updating_s

    pipeline_end_s = max(own[-1].end_s for own in step.passes.values())
    exposed_s = max(after(rank, pipeline_end_s) for rank in layout.ranks)
    seconds: dict[int, float] = {}
    for stage in layout.placement:
        ready_s = max(step.passes[rank][-1].end_s for rank in stage)
        seconds |= {rank: min(after(rank, ready_s), exposed_s) for rank in stage}
    return seconds


def _closing(step: Step, rank: int, phase: str) -> list[Span]:
    return [span for span in step.closing.get(rank, []) if span.phase == phase]


def _pipeline_s(step: Step) -> float:
    passes = step.passes.values()
    return max(own[-1].end_s for own in passes) - min(own[0].start_s for own in passes)


def _covered_s(spans: Iterable[Span], from_s: float = float("-inf")) -> float:
    """The length of the spans' union after `from_s`. They come in order of start."""
    total_s = 0.0
    for span in spans:
        total_s += max(span.end_s - max(span.start_s, from_s), 0)
        from_s = max(from_s, span.end_s)
    return total_s
