"""Lines over steps or time: metrics, step and epoch times, and monitors under epoch bands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tracker.records import Row
from tracker.web.blocks import Figure
from tracker.web.charts import style

MARKED_POINTS = 40
NUMBERED_BANDS = 24
# How to write a monitor's readings, by the ending of their name.
_UNITS: dict[str, dict[str, Any]] = {
    "_fraction": {"tickformat": ".0%", "range": [0, 1.04]},
    "_bytes_per_s": {"tickformat": ".3~s", "ticksuffix": "B/s"},
    "_bytes": {"tickformat": ".3~s", "ticksuffix": "B"},
    "_w": {"ticksuffix": " W"},
    "_c": {"ticksuffix": " °C"},
}


@dataclass(frozen=True)
class Curve:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    # Picks the colour, so that a run keeps its own from chart to chart.
    index: int = 0


def curves_figure(curves: Sequence[Curve], x_title: str, *, named: bool = False) -> Figure:
    x_axis = style.axis(x_title)
    if x_title != "seconds" and max(curve.x[-1] for curve in curves) <= 6:
        x_axis["dtick"] = 1
    return style.figure(
        [_trace(curve) for curve in curves],
        showlegend=named or len(curves) > 1,
        xaxis=x_axis,
        yaxis=style.axis(),
    )


def durations_figure(curves: Sequence[Curve], x_title: str, *, named: bool = False) -> Figure:
    y_axis, unit_s = style.time_axis(max(max(curve.y) for curve in curves), rangemode="tozero")
    scaled = [Curve(c.name, c.x, [y / unit_s for y in c.y], c.index) for c in curves]
    drawn = curves_figure(scaled, x_title, named=named)
    drawn["layout"]["yaxis"] = y_axis
    return drawn


def monitor_figure(
    curves: Sequence[Curve], name: str, window: tuple[float, float] | None, epochs: Sequence[Row]
) -> Figure:
    """With a window, x is in seconds since 1970, as are an epoch's `from_s` and `to_s`."""
    unit = next((unit for ending, unit in _UNITS.items() if name.endswith(ending)), {})
    layout: Row = {"yaxis": style.axis(rangemode="tozero", **unit), "showlegend": True}
    # Equal margins put the monitors of a run on the same time axis.
    layout |= {"height": 230, "margin": {"l": 92}}
    if window is None:
        return style.figure([_trace(c) for c in curves], xaxis=style.axis("sample"), **layout)
    zero_s, end_s = window
    x_axis, unit_s = style.time_axis(end_s - zero_s, showgrid=not epochs)

    def place(moment_s: float) -> float:
        return round((moment_s - zero_s) / unit_s, 4)

    bands = [(epoch["epoch"], place(epoch["from_s"]), place(epoch["to_s"])) for epoch in epochs]
    return style.figure(
        [_trace(Curve(c.name, [place(x) for x in c.x], c.y, c.index)) for c in curves],
        xaxis=x_axis | {"range": [0, place(end_s)]} if end_s > zero_s else x_axis,
        shapes=[_band(index, *band[1:]) for index, band in enumerate(bands)],
        annotations=[_number(*band) for band in bands[:: len(bands) // NUMBERED_BANDS + 1]],
        **layout,
    )


def _trace(curve: Curve) -> Row:
    return {
        "type": "scatter",
        "mode": "lines+markers" if len(curve.x) <= MARKED_POINTS else "lines",
        "name": style.label(curve.name, 40),
        "x": curve.x,
        "y": [float(f"{y:.6g}") for y in curve.y],
        "line": style.line(curve.index),
        "marker": {"size": 5},
    }


def _band(index: int, left: float, right: float) -> Row:
    fill = "#f3f5f8" if index % 2 else "#e7ebf1"
    box = {"x0": left, "x1": right, "yref": "paper", "y0": 0, "y1": 1}
    return box | {"type": "rect", "layer": "below", "fillcolor": fill, "line": {"width": 0}}


def _number(epoch: int, left: float, right: float) -> Row:
    place = {"x": (left + right) / 2, "yref": "paper", "y": 0, "yanchor": "bottom"}
    return place | {"text": str(epoch), "showarrow": False, "font": {"size": 10}}
