"""Finds an order in two phases: evolve a placement and a greedy rule, then anneal pass by pass.

Effort is counted in passes timed, so a spec and a seed give the same order on any machine.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tracker.progress import progress
from tracker.scheduling.order_search import kernels
from tracker.scheduling.order_search.bounds import round_bound_s
from tracker.scheduling.order_search.graph import (
    Graph,
    GraphMaker,
    kinds_of,
    order_from,
    sequence_from,
)
from tracker.scheduling.order_search.placements import RankOf, changed_placement, likely_placements
from tracker.scheduling.orders import Order
from tracker.scheduling.problem import Floats, Ints, Problem

# Passes timed at an effort of 1, and the most times that a small step is worth timing.
BUILT_PASSES, MOST_BUILDS = 6_000_000, 5_000
SWEPT_PASSES, MOST_SWEEPS = 48_000_000, 200_000
# The rounds of a phase share its effort equally. Each is entered by so many candidates, if they
# are no more than this share behind the quickest.
BUILD_ROUNDS = ((None, np.inf), (12, 0.3), (6, 0.15), (4, 0.1))
SWEEP_ROUNDS = ((6, 0.12), (4, 0.05), (3, 0.03), (2, 0.02), (1, 0.0))
LEG_SWEEPS = 1_200


@dataclass(frozen=True)
class Rule:
    """How the greedy builder chooses a rank's next pass."""

    # By chunk and kind, in mean passes: how much later than another a pass may start and yet win.
    handicaps: Floats
    # Forward passes may run ahead by this share of a rank's room at the first stage, by less at
    # each later one, and by `least_ahead` more.
    most_ahead: float
    least_ahead: float


@dataclass(frozen=True)
class TrialOrder:
    rank_of: RankOf
    split: bool
    rule: Rule
    seconds: float = np.inf
    sequence: Ints | None = None


class OrderSearch:
    def __init__(self, problem: Problem, effort: float, rng: np.random.Generator) -> None:
        self.problem, self.effort, self.rng = problem, effort, rng
        # The search stops here, since nothing can be quicker.
        self.bound_s = round_bound_s(problem) * (1 + 1e-9)
        self.maker = GraphMaker(problem)
        self.prepared = lru_cache(maxsize=16)(self._prepare)
        self.evaluations = 0

    def run(self, known: Sequence[Order]) -> list[Order]:
        """The quickest few orders found. `known` ones that fit are among the starts."""
        pipeline, search = self.problem.spec.pipeline, self.problem.spec.search
        splits = [True, False] if search.split_backward is not False else [False]
        rank_s = (self.problem.forward_s + self.problem.backward_s)[self.maker.nodes].max(axis=1)
        candidates = [
            TrialOrder(rank_of, split, self._new_rule(chunks))
            for chunks in chunk_counts(pipeline.chunks)
            for rank_of in likely_placements(chunks, rank_s, self.maker.delays)
            for split in (splits if self.maker.rest_s.any() else splits[:1])
        ]
        size = len(rank_s) * pipeline.chunks * pipeline.microbatches * 3
        builds = self.effort * min(BUILT_PASSES / size, MOST_BUILDS, 30 * size)
        for kept, behind in progress(BUILD_ROUNDS, "placements"):
            candidates = self._quickest(candidates, kept, behind)
            share = round(builds / len(BUILD_ROUNDS) / len(candidates))
            candidates = [self._evolved(each, share, kept is not None) for each in candidates]
        starts = [self._adopted(order, splits[0], candidates[0].rule) for order in known]
        candidates = self._quickest(candidates, None) + self._quickest(starts, 2)

        sweeps = self.effort * min(SWEPT_PASSES / size, MOST_SWEEPS, 600 * size)
        for kept, behind in progress(SWEEP_ROUNDS, "passes"):
            candidates = self._quickest(candidates, kept, behind)
            share = round(sweeps / len(SWEEP_ROUNDS) / len(candidates))
            candidates = [self._annealed(each, share) for each in candidates]
        return [
            order_from(self.prepared(each.rank_of, each.split)[0], each.sequence, each.split)
            for each in candidates
            if each.sequence is not None
        ]

    def _prepare(self, rank_of: RankOf, split: bool) -> tuple[Graph, kernels.Scratch, float]:
        graph = self.maker.graph(rank_of, split)
        return graph, kernels.scratch_for(graph), graph.passes["work_s"].mean()

    def _quickest(
        self, candidates: list[TrialOrder], count: int | None, behind: float = np.inf
    ) -> list[TrialOrder]:
        ranked = sorted(candidates, key=lambda each: round(each.seconds, 9))
        if ranked and ranked[0].seconds <= self.bound_s:
            return ranked[:1]
        return [each for each in ranked[:count] if each.seconds <= ranked[0].seconds * (1 + behind)]

    def _new_rule(self, chunks: int) -> Rule:
        handicaps = self.rng.random((chunks, 3)) * self.rng.random() ** 2
        return Rule(handicaps, self.rng.uniform(0.3, 1.5), self.rng.uniform(0, 3))

    def _changed_rule(self, rule: Rule) -> Rule:
        rng = self.rng
        if rng.random() < 0.25:
            return self._new_rule(len(rule.handicaps))
        shape, scale = rule.handicaps.shape, 10 ** rng.uniform(-1.5, 0)
        return Rule(
            rule.handicaps + rng.normal(0, scale, shape) * (rng.random(shape) < 0.4),
            abs(rule.most_ahead + rng.normal(0, 0.2 * scale)),
            abs(rule.least_ahead + rng.normal(0, scale)),
        )

    def _evolved(self, best: TrialOrder, builds: int, moves_stages: bool) -> TrialOrder:
        """Change the rule or the placement at random, and keep each change that is no slower."""
        for _ in range(max(builds, 2)):
            if best.seconds <= self.bound_s:
                break
            if moves_stages and self.rng.random() < 0.3:
                trial = self._built(
                    replace(best, rank_of=changed_placement(best.rank_of, self.rng))
                )
                # A placement that is merely as quick would only be harder to read.
                best = trial if trial.seconds < best.seconds * (1 - 1e-9) else best
            else:
                trial = self._built(replace(best, rule=self._changed_rule(best.rule)))
                best = trial if trial.seconds <= best.seconds else best
        return best

    def _built(self, candidate: TrialOrder) -> TrialOrder:
        graph, scratch, pass_s = self.prepared(candidate.rank_of, candidate.split)
        rule, stages = candidate.rule, len(candidate.rank_of)
        ahead = rule.most_ahead * graph.room * np.arange(stages, 0, -1) / stages + rule.least_ahead
        sequence = np.empty(len(graph.passes), np.int64)
        handicaps_s = _by_stream(graph, rule.handicaps * pass_s, candidate.split)
        seconds = kernels.build(graph, scratch, handicaps_s, ahead.astype(np.int64) + 1, sequence)
        self.evaluations += 1
        return replace(candidate, seconds=seconds, sequence=sequence)

    def _adopted(self, order: Order, split: bool, rule: Rule) -> TrialOrder:
        rank_of = tuple(order.rank_of)
        return self._leg(TrialOrder(rank_of, split, rule, np.inf, sequence_from(order, split)), 0)

    def _annealed(self, best: TrialOrder, sweeps: int) -> TrialOrder:
        """Heat and cool the quickest order so far, each time with other leanings."""
        legs = max(1, sweeps // LEG_SWEEPS)
        for _ in range(legs):
            if best.seconds > self.bound_s:
                best = self._leg(best, sweeps // legs)
        return best

    def _leg(self, start: TrialOrder, sweeps: int) -> TrialOrder:
        assert start.sequence is not None
        graph, scratch, pass_s = self.prepared(start.rank_of, start.split)
        rng, chunks = self.rng, len(start.rank_of) // len(graph.streams_of)
        # A short leg has no time to undo what much heat does.
        heat = 10 ** rng.uniform(-1.3, -0.5) * min(1, sweeps / LEG_SWEEPS + 0.05)
        # By kind: a leaning towards passes that free memory, and towards those that send.
        thrift = rng.uniform(0, 0.7) * np.array([-1, 0 if start.split else 1, 1])
        favour = (
            thrift + rng.uniform(0, 0.8) * np.array([1, 1, 0]) + rng.normal(0, 0.15, (chunks, 3))
        )
        leg = kernels.Sweeps(
            seed=int(rng.integers(2**63)),
            temperatures_s=np.geomspace(heat, heat / 8, sweeps) * pass_s,
            favour=_by_stream(graph, favour, start.split),
            urgency=rng.uniform(0, 1.5),
            slack_share=rng.uniform(0, 0.5),
            distances=np.minimum(
                rng.geometric(rng.uniform(0.5, 0.9), kernels.DRAWS), kernels.REACH
            ),
        )
        best = np.empty_like(start.sequence)
        seconds = kernels.anneal(graph, scratch, leg, start.sequence.copy(), best)
        self.evaluations += sweeps
        return replace(start, seconds=seconds, sequence=best)


def chunk_counts(most: int) -> list[int]:
    """The numbers of chunks to try. Of many, only those that cut `most` chunks' layers evenly."""
    return [count for count in range(most, 0, -1) if most <= 4 or most % count == 0]


def _by_stream(graph: Graph, values: Floats, split: bool) -> Floats:
    """Spread values that are by chunk and kind over every rank's streams."""
    spread = np.empty(graph.streams_of.size)
    spread[graph.streams_of] = values[:, : len(kinds_of(split))].ravel()
    return spread
