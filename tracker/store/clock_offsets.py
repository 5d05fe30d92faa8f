"""From offsets between pairs of ranks to one offset for each rank."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple


class ClockLink(NamedTuple):
    """A row of `sql/summaries/clock_links.sql`."""

    lower_rank: int
    higher_rank: int
    evidence: str
    ahead_ns: int
    error_ns: float


class RankClock(NamedTuple):
    rank: int
    # Taken off the rank's times. Ranks with no path to the lowest still agree among themselves.
    shift_ns: int
    clock_offset_ns: int | None
    aligned_on: str | None


def shared_clocks(ranks: list[int]) -> list[RankClock]:
    return [RankClock(rank, 0, 0, "shared clock") for rank in ranks]


def estimated_clocks(ranks: list[int], links: Iterable[ClockLink]) -> list[RankClock]:
    """Reach each rank from the lowest, along the path whose errors add up to least."""
    neighbours = defaultdict(list)
    for link in links:
        neighbours[link.lower_rank].append((link.higher_rank, link.ahead_ns, link))
        neighbours[link.higher_rank].append((link.lower_rank, -link.ahead_ns, link))
    clocks: dict[int, RankClock] = {}
    for root in sorted(ranks):
        from_lowest = not clocks
        frontier = [(0.0, root, 0, "reference")]
        while frontier:
            error_ns, rank, shift_ns, evidence = heapq.heappop(frontier)
            if rank in clocks:
                continue
            known = (shift_ns, evidence) if from_lowest else (None, None)
            clocks[rank] = RankClock(rank, shift_ns, *known)
            for peer, ahead_ns, link in neighbours[rank]:
                step = (error_ns + link.error_ns, peer, shift_ns + ahead_ns, link.evidence)
                heapq.heappush(frontier, step)
    return list(clocks.values())
