"""Colours, labels and axes that all charts share. The rest of the theme is in charts.js."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

from tracker.reports.units import shortened, shortened_apart, time_unit
from tracker.web.blocks import Figure

# Okabe and Ito's colours, which stay distinct with every common kind of colour blindness.
BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
SKY, RED, YELLOW, INK = "#56b4e9", "#d55e00", "#c9b90e", "#667085"
GREY = "#9aa3af"
# These let the page show through, so that they suit a light one and a dark one.
PALE, BAND, FAINT_BAND = "#8c96a540", "#8c96a52b", "#8c96a517"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, RED, INK, YELLOW)
_DASHES = ("solid", "dash", "dot")
# Learning rates and the like are tried over orders of magnitude.
_LOGARITHMIC_RATIO = 50
LOGARITHMIC: dict[str, Any] = {"type": "log", "dtick": 1, "tickformat": ",~r"}


def label(text: object, length: int = 48) -> str:
    """Plotly reads tags in its labels, and users' text must stay text."""
    return html.escape(shortened(str(text), length), quote=False)


def labels(texts: Sequence[str], length: int = 48) -> list[str]:
    """Labels that are shown together, and so must not be shortened into each other."""
    short = shortened_apart(texts, length)
    return [html.escape(short[text], quote=False) for text in texts]


def colour(index: int) -> str:
    return SERIES[index % len(SERIES)]


def line(index: int) -> dict[str, Any]:
    """Once the colours are used up, dashes tell lines apart."""
    dash = _DASHES[index // len(SERIES) % len(_DASHES)]
    return {"color": colour(index), "dash": dash, "width": 1.6}


def lightened(hex_colour: str, amount: float, opacity: float) -> str:
    *shades, alpha = bytes.fromhex(f"{hex_colour[1:]}ff"[:8])
    red, green, blue = (round(shade + (255 - shade) * amount) for shade in shades)
    return f"rgba({red}, {green}, {blue}, {opacity * alpha / 255:.2f})"


def axis(title: str = "", **options: Any) -> dict[str, Any]:
    return {"title": {"text": title}, **options}


def is_wide(values: Sequence[float]) -> bool:
    """Whether the values need a log scale."""
    return min(values) > 0 and max(values) >= _LOGARITHMIC_RATIO * min(values)


def time_axis(longest_s: float, title: str = "", **options: Any) -> tuple[dict[str, Any], float]:
    """An axis in the unit that suits it, and the seconds in that unit."""
    unit, unit_s = time_unit(longest_s)
    return axis(title, ticksuffix=f" {unit}", exponentformat="none", **options), unit_s


def money_axis(largest_usd: float, title: str = "", **options: Any) -> dict[str, Any]:
    has_cents = 0.05 <= largest_usd < 10
    return axis(title, tickprefix="$", tickformat=",.2f" if has_cents else ",~r", **options)


def row_axis(labels: Sequence[str]) -> dict[str, Any]:
    """Rows from the top down. They go by number, since two may have the same label."""
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": list(labels),
        "range": [len(labels) - 0.4, -0.6],
        "showgrid": False,
        "fixedrange": True,
    }


def bands(stretches: Iterable[tuple[float, float]]) -> list[dict[str, Any]]:
    """Pale strips across a chart, each from one y to another. One shape draws quicker than many."""
    path = "".join(f"M0,{top:g}L1,{top:g}L1,{bottom:g}L0,{bottom:g}Z" for top, bottom in stretches)
    look = {"layer": "below", "fillcolor": FAINT_BAND, "line": {"width": 0}}
    return [{"type": "path", "xref": "paper", "path": path, **look}] if path else []


def figure(traces: Sequence[dict[str, Any]], height: int = 280, **layout: Any) -> Figure:
    return {"data": list(traces), "layout": {"height": height, **layout}}
