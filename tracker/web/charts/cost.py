"""Time against cost, and spend by month."""

import math
from collections.abc import Sequence
from datetime import timedelta

from tracker.records import Row
from tracker.reports.units import dollars, seconds
from tracker.web.blocks import Figure
from tracker.web.cells import machines
from tracker.web.charts import style

_MARGIN = timedelta(days=75)
# With more months than this, their totals would run together.
_LABELLED_MONTHS = 24


def frontier_figure(choices: Sequence[Row]) -> Figure:
    """`choices` are rows like cost_frontier's that compare, the quickest first.

    One may have a `label` of its own. Whiskers reach from its least to its greatest.
    """
    unit = choices[0]["unit"]
    middle_s = choices[len(choices) // 2]["duration_s"]
    x_axis, unit_s = style.time_axis(middle_s, f"time per {unit}")

    def trace(name: str, on_frontier: bool, mode: str, colour: str) -> Row:
        chosen = [choice for choice in choices if choice["on_frontier"] == on_frontier]
        names = style.labels([choice.get("label") or _hardware(choice) for choice in chosen], 40)
        return {
            "type": "scatter",
            "name": name,
            "mode": mode + "+text" * (on_frontier or len(choices) <= 8),
            "x": [choice["duration_s"] / unit_s for choice in chosen],
            "y": [choice["cost_usd"] for choice in chosen],
            "error_x": _whiskers(chosen, "duration_s", unit_s, colour),
            "error_y": _whiskers(chosen, "cost_usd", 1, colour),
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

    costs = [choice[f"{end}_cost_usd"] for choice in choices for end in ("min", "max")]
    times = [c[f"{end}_duration_s"] / unit_s for c in choices for end in ("min", "max")]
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


def spend_figure(parts: Sequence[Row], months: Sequence[Row]) -> Figure:
    """Stack the priced series in their order, under each month's total. Rows are of _spend_of."""
    traces = []
    all_series = list(dict.fromkeys(row["series"] for row in parts))
    names = style.labels(["all others" if series is None else series for series in all_series], 32)
    for index, (series, name) in enumerate(zip(all_series, names, strict=True)):
        rows = [row for row in parts if row["series"] == series]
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
    y_axis = style.money_axis(max(row["cost_usd"] or 0 for row in months), rangemode="tozero")
    is_crowded = (last - first).days > 31 * _LABELLED_MONTHS
    totals = [_total(row, is_crowded) for row in months if row["unpriced_runs"] or not is_crowded]
    layout = {"xaxis": x_axis, "yaxis": y_axis, "annotations": totals}
    return style.figure(traces, 320, barmode="stack", showlegend=True, **layout)


def _total(month: Row, is_crowded: bool) -> Row:
    """A month without prices must not look as if it cost nothing."""
    text = "no price" if month["cost_usd"] is None else dollars(month["cost_usd"])
    if month["cost_usd"] is not None and month["unpriced_runs"]:
        text = f"≥ {text}"
    place = {"x": month["month"].isoformat(), "y": month["cost_usd"] or 0, "yanchor": "bottom"}
    return place | {
        "text": text,
        "showarrow": False,
        "textangle": -90 * is_crowded,
        "font": {"size": 11},
    }


def _whiskers(choices: list[Row], column: str, unit: float, colour: str) -> Row:
    return {
        "array": [(choice[f"max_{column}"] - choice[column]) / unit for choice in choices],
        "arrayminus": [(choice[column] - choice[f"min_{column}"]) / unit for choice in choices],
        "color": style.lightened(colour, 0, opacity=0.5),
        "thickness": 1,
        "width": 0,
    }


def _roomy(values: list[float]) -> Row:
    """A range that leaves room for the points' labels."""
    if not style.is_wide(values):
        return {"range": [-0.06 * max(values), 1.15 * max(values)]}
    ends = [math.log10(min(values)) - 0.3, math.log10(max(values)) + 0.3]
    return style.LOGARITHMIC | {"range": ends}


def _hardware(choice: Row) -> str:
    return (machines(choice) or "own price") + " (spot)" * choice["spot"]
