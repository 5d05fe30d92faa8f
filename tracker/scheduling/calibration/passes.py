"""One measured step, as the passes that each rank ran."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tracker.records import NS_PER_S, Row

PASS_PHASES = ("forward", "backward", "weight")


class Span(NamedTuple):
    phase: str
    start_s: float
    end_s: float
    microbatch: int | None = None

    @property
    def seconds(self) -> float:
        return self.end_s - self.start_s


@dataclass
class Step:
    """Both are by rank, and in order of time."""

    passes: dict[int, list[Span]] = field(default_factory=dict)
    # The gradient exchange and the optimizer.
    closing: dict[int, list[Span]] = field(default_factory=dict)

    def pattern(self) -> tuple[tuple[int, tuple[str, ...]], ...]:
        """Equal for steps in which every rank ran the same kinds of pass in the same sequence."""
        return tuple((rank, tuple(p.phase for p in own)) for rank, own in self.passes.items())

    def of_phase(self, rank: int, phase: str) -> list[Span]:
        return [span for span in self.passes[rank] if span.phase == phase]

    def shift(self, rank: int, seconds: float) -> None:
        for spans in (self.passes[rank], self.closing.get(rank, [])):
            spans[:] = [
                span._replace(start_s=span.start_s + seconds, end_s=span.end_s + seconds)
                for span in spans
            ]


def step_of(rows: Iterable[Row]) -> Step:
    """The rows are spans, in order of rank and start."""
    step = Step()
    for row in rows:
        start_s, end_s = row["start_ns"] / NS_PER_S, row["end_ns"] / NS_PER_S
        span = Span(row["phase"], start_s, end_s, row["microbatch"])
        if span.phase in ("sync", "optimizer"):
            step.closing.setdefault(row["rank"], []).append(span)
        else:
            _add_pass(step.passes.setdefault(row["rank"], []), span)
    return step


def _add_pass(passes: list[Span], span: Span) -> None:
    """A pass may be logged in pieces, such as its layers. The loss is a piece of its neighbour."""
    last = passes[-1] if passes else None
    if last and _continues(last, span):
        passes[-1] = last._replace(end_s=max(last.end_s, span.end_s))
    elif span.phase in PASS_PHASES:
        passes.append(span)
    else:
        passes.append(span._replace(phase="backward"))


def _continues(last: Span, span: Span) -> bool:
    same_microbatch = span.microbatch == last.microbatch
    if span.phase == "loss":
        return last.phase == "forward" and (same_microbatch or span.microbatch is None)
    is_inside = span.end_s <= last.end_s
    return (
        span.phase == last.phase and same_microbatch and (span.microbatch is not None or is_inside)
    )
