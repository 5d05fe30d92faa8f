"""Points: results against a parameter, time against cost. And spend by month."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from tracker.records import Row
from tracker.reports.units import dollars, seconds
from tracker.web.blocks import Figure
from tracker.web.cells import exact, machines
from tracker.web.charts import style

_SYMBOLS = ("circle", "square", "diamond", "triangle-up")
# Learning rates and the like are tried over orders of magnitude.
_LOGARITHMIC_RATIO = 50
_LOGARITHMIC: Row = {"type": "log", "dtick": 1, "tickformat": ",~r"}
_MARGIN = timedelta(days=75)


@dataclass(frozen=True)
class Point:
    x: Any
    y: float
    group: str
    lines: Sequence[str]
    link: str


def results_figure(points: Sequence[Point], parameter: str, result: str, column: str) -> Figure:
    """`column` gives the result's unit by its ending."""
    values = [point.y for point in points]
    y_axis, y_unit = style.axis(style.label(result)), 1.0
    if column.endswith("_s"):
        y_axis, y_unit = style.time_axis(statistics.median(values), style.label(result))
    elif column.endswith("_usd"):
        y_axis = style.money_axis(max(values), style.label(result))
    elif column.endswith("_fraction"):
        y_axis["tickformat"] = ".1~%"
    if _is_wide(values) and not column.endswith("_fraction"):
        y_axis |= _LOGARITHMIC
    groups: dict[str, list[Point]] = defaultdict(list)
    for point in points:
        groups[point.group].append(point)
    x_axis = style.axis(style.label(parameter)) | _scale([point.x for point in points])
    is_named = x_axis["type"] == "category"
    traces = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": style.label(name),
            "x": [style.label(exact(p.x).text, 40) if is_named else p.x for p in group],
            "y": [point.y / y_unit for point in group],
            "marker": {"size": 10, "color": style.colour(i), "opacity": 0.85}
            | {"symbol": _SYMBOLS[i % len(_SYMBOLS)]},
            "hovertext": ["<br>".join(map(style.label, point.lines)) for point in group],
            "hoverinfo": "text",
            "customdata": [point.link for point in group],
        }
        for i, (name, group) in enumerate(groups.items())
    ]
    return style.figure(traces, 380, showlegend=len(traces) > 1, xaxis=x_axis, yaxis=y_axis)


def frontier_figure(choices: Sequence[Row]) -> Figure:
    """`choices` are rows of cost_frontier that compare, the quickest first."""
    unit = choices[0]["unit"]
    middle_s = choices[len(choices) // 2]["duration_s"]
    x_axis, unit_s = style.time_axis(middle_s, f"time per {unit}")

    def trace(name: str, on_frontier: bool, mode: str, colour: str) -> Row:
        chosen = [choice for choice in choices if choice["on_frontier"] == on_frontier]
        names = [style.label(_hardware(choice), 32) for choice in chosen]
        return {
            "type": "scatter",
            "name": name,
            "mode": mode + "+text" * (on_frontier or len(choices) <= 8),
            "x": [choice["duration_s"] / unit_s for choice in chosen],
            "y": [choice["cost_usd"] for choice in chosen],
            "text": names,
            # Neighbours on the frontier take turns, so that their names do not run together.
            "textposition": [
                "bottom center" if on_frontier and index % 2 == 0 else "top center"
                for index in range(len(chosen))
            ],
            "cliponaxis": False,
            "marker": {"size": 10, "color": colour},
            "line": {"width": 1.6, "color": colour},
            "hovertext": [
                f"<b>{name}</b><br>{seconds(choice['duration_s'])}, {dollars(choice['cost_usd'])}"
                for name, choice in zip(names, chosen, strict=True)
            ],
            "hoverinfo": "text",
        }

    costs = [choice["cost_usd"] for choice in choices]
    times = [choice["duration_s"] / unit_s for choice in choices]
    return style.figure(
        [
            trace("on the frontier", True, "lines+markers", style.BLUE),
            trace("slower and dearer than another", False, "markers", style.GREY),
        ],
        340,
        showlegend=True,
        xaxis=x_axis | _roomy(times),
        yaxis=style.money_axis(max(costs), f"cost per {unit}") | _roomy(costs),
    )


def spend_figure(months: Sequence[Row]) -> Figure:
    """Each row has a `month`, a `series` and its `cost_usd`. Series are stacked in their order."""
    traces = []
    for index, series in enumerate(dict.fromkeys(row["series"] for row in months)):
        rows = [row for row in months if row["series"] == series]
        name = "all others" if series is None else style.label(series, 32)
        traces.append(
            {
                "type": "bar",
                "name": name,
                "x": [row["month"].isoformat() for row in rows],
                "y": [row["cost_usd"] for row in rows],
                "width": 20 * 86_400_000,
                "marker": {"color": style.GREY if series is None else style.colour(index)},
                "hovertext": [
                    f"{name}<br>{row['month']:%B %Y}: {dollars(row['cost_usd'])}" for row in rows
                ],
                "hoverinfo": "text",
            }
        )
    first, last = min(row["month"] for row in months), max(row["month"] for row in months)
    x_axis = {
        "type": "date",
        "tickformat": "%b %Y",
        "dtick": f"M{(last - first).days // 365 + 1}",
        "range": [f"{first - _MARGIN}", f"{last + _MARGIN}"],
        "showgrid": False,
    }
    y_axis = style.money_axis(max(row["cost_usd"] for row in months))
    return style.figure(traces, 320, barmode="stack", showlegend=True, xaxis=x_axis, yaxis=y_axis)


def _scale(values: list[Any]) -> Row:
    if not all(type(value) in (int, float) for value in values):
        return {"type": "category", "categoryorder": "category ascending"}
    tried = sorted(set(values))
    ticks = {"tickvals": tried, "ticktext": [f"{x:g}" for x in tried]} if len(tried) <= 8 else {}
    return {"type": "log" if _is_wide(values) else "linear", **ticks}


def _is_wide(values: list[float]) -> bool:
    return min(values) > 0 and max(values) >= _LOGARITHMIC_RATIO * min(values)


def _roomy(values: list[float]) -> Row:
    """A range that leaves room for the points' labels."""
    if not _is_wide(values):
        return {"range": [-0.06 * max(values), 1.15 * max(values)]}
    ends = [math.log10(min(values)) - 0.3, math.log10(max(values)) + 0.3]
    return _LOGARITHMIC | {"range": ends}


def _hardware(choice: Row) -> str:
    return (machines(choice) or "own price") + " (spot)" * choice["spot"]
