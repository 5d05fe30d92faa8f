"""Fetching the lines of curve charts: their axis, the ranks that matter, and a zoomed stretch."""

import json
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tracker.records import Row
from tracker.store.connections import Connection, fetch_rows
from tracker.web.charts.outliers import most_unusual

LINES_SHOWN = 16
SLICES = 240
# Each axis, and the logged value that it is worked out from.
AXES = {"step": "step", "epoch": "epoch", "tokens": "step", "time": "time", "dollars": "time"}
_MOSTLY = 0.9


@dataclass
class Line:
    run_id: str
    rank: int | None
    # The rows of _extents_of, one for each attempt.
    pieces: list[Row]
    # As _curves_of gives them.
    stretches: list[Row] = field(default_factory=list)


@dataclass
class Plot:
    """What one chart draws."""

    name: str
    axis: str
    lines: list[Line]
    # How many ranks, or with several runs how many runs, have such a line.
    available: int
    # Those of them that have no place on this axis.
    unplaced: int
    # For a single run, where each later attempt starts.
    restarts: dict[int, float] = field(default_factory=dict)


def fetch_plots(
    connection: Connection,
    run_ids: list[str],
    source: str,
    names: Sequence[str],
    axis: str = "",
    window: tuple[float, float] | None = None,
) -> list[Plot]:
    """A plot for each name: a line for each run or, given one run, for each rank.

    `source` is metrics, steps or epochs. Without an axis, each plot takes one that its points have.
    """
    query = "from _extents_of($1::varchar[], $2, $3::varchar[]) order by rank nulls first, attempt"
    extents = fetch_rows(connection, query, [run_ids, source, list(names)])
    if not extents:
        return []
    scales = _Scales(connection, run_ids, extents, axis)
    plots = []
    for name in names:
        if own := [row for row in extents if row["name"] == name]:
            plots.append(_planned(name, axis or _usual_axis(own), own, run_ids, scales))
    for shared_axis in {plot.axis for plot in plots}:
        sharing = [plot for plot in plots if plot.axis == shared_axis and plot.lines]
        if sharing:
            _fill(connection, run_ids, source, sharing, window)
    return plots


class _Scales:
    """Turns a logged step or time into a place on an axis: (logged − zero) × factor."""

    def __init__(self, connection: Connection, ids: list[str], extents: list[Row], axis: str):
        clocks = fetch_rows(connection, "from _clocks_of(?::varchar[])", [ids])
        self.clocks = {(clock["run_id"], clock["attempt"]): clock for clock in clocks}
        self._tokens_per_step: dict[str, float] = {}
        if axis == "tokens":
            query = "select run_id, tokens_per_step from _tokens_per_step_of(?::varchar[])"
            self._tokens_per_step = dict(connection.execute(query, [ids]).fetchall())
        # An attempt cannot have begun after its first value, whatever else dates it.
        for row in extents:
            clock = self.clocks.get((row["run_id"], row["attempt"]))
            if clock and (first_s := row["time"][1]) is not None:
                clock["started_s"] = min(clock["started_s"] or first_s, first_s)

    def of(self, run_id: str, attempt: int, axis: str) -> tuple[float, float] | None:
        if axis == "tokens":
            tokens = self._tokens_per_step.get(run_id)
            return (0, tokens) if tokens else None
        if AXES.get(axis) != "time":
            return 0, 1
        clock = self.clocks.get((run_id, attempt))
        if not clock or clock["started_s"] is None:
            return None
        factor = clock["usd_per_s"] if axis == "dollars" else 1
        return (clock["started_s"] - clock["held_before_s"], factor) if factor else None

    def restarts(self, run_id: str, axis: str) -> dict[int, float]:
        starts = {}
        for (_, attempt), clock in self.clocks.items():
            logged = {"step": clock["first_step"], "time": clock["started_s"]}.get(
                AXES.get(axis, "")
            )
            if attempt > 1 and logged is not None and (scale := self.of(run_id, attempt, axis)):
                starts[attempt] = (logged - scale[0]) * scale[1]
        return starts


def _usual_axis(extents: list[Row]) -> str:
    """Runs that are drawn together need an axis that they all have."""
    points = sum(row["points"] for row in extents)
    for axis in ("step", "epoch", "time"):
        if sum(row[axis][0] for row in extents) >= _MOSTLY * points:
            return axis
    return "entry"


def _planned(name: str, axis: str, extents: list[Row], ids: list[str], scales: _Scales) -> Plot:
    pieces: dict[tuple[str, int | None], list[Row]] = defaultdict(list)
    for row in extents:
        placed = pieces[row["run_id"], row["rank"]]
        points, first, last = row[AXES.get(axis, axis)]
        if points and (scale := scales.of(row["run_id"], row["attempt"], axis)):
            zero, factor = scale
            ends = {"from_x": (first - zero) * factor, "to_x": (last - zero) * factor}
            placed.append(row | ends | {"zero": zero, "factor": factor})
    lines = [Line(*key, own) for key, own in pieces.items()]
    if len(ids) > 1:
        # The value about the whole run, or else its first rank's.
        first_lines = {line.run_id: line for line in reversed(lines)}
        lines = [first_lines[run_id] for run_id in ids if run_id in first_lines]
    drawn = [line for line in lines if line.pieces]
    plot = Plot(name, axis, drawn, len(lines), len(lines) - len(drawn))
    if len(ids) == 1:
        plot.lines = most_unusual(drawn, LINES_SHOWN, _mean)
        plot.restarts = scales.restarts(ids[0], axis)
    return plot


def _mean(line: Line) -> float | None:
    """None puts a line first: the one about the whole run, or one with a NaN."""
    means = [piece["mean"] for piece in line.pieces]
    return None if line.rank is None or None in means else statistics.fmean(means)


def _fill(
    connection: Connection,
    run_ids: list[str],
    source: str,
    plots: list[Plot],
    window: tuple[float, float] | None,
) -> None:
    lines = [line for plot in plots for line in plot.lines]
    pieces = []
    for index, line in enumerate(lines):
        from_x = min(piece["from_x"] for piece in line.pieces)
        to_x = max(piece["to_x"] for piece in line.pieces)
        if window:
            # One more point on each side carries the line to the chart's edges.
            gap = 1.5 * (to_x - from_x) / sum(piece["points"] for piece in line.pieces)
            from_x, to_x = max(from_x, window[0] - gap), min(to_x, window[1] + gap)
        pieces += [piece | {"line": index, "from_x": from_x, "to_x": to_x} for piece in line.pieces]
    slices = SLICES if len(run_ids) <= LINES_SHOWN else SLICES // 2
    names, axis = [plot.name for plot in plots], AXES.get(plots[0].axis, "entry")
    found = connection.execute(
        "from _curves_of($1::varchar[], $2, $3::varchar[], $4, $5, $6)",
        [run_ids, source, names, axis, json.dumps(pieces), slices],
    )
    for index, stretches in found.fetchall():
        lines[index].stretches = stretches
