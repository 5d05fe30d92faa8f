"""Telling that two logs hold the same curve, though one may have rounded it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tracker.records import Rows, as_dicts

# Consoles print four decimals or four significant digits.
_ROUNDING = {"abs_tol": 0.6e-4, "rel_tol": 0.6e-3}
_OPENING_ROWS = 500


def curves_in(tables: Iterable[Rows]) -> dict[str, list[float]]:
    curves = defaultdict(list)
    for rows in tables:
        for row in as_dicts(rows):
            if row.get("value") is not None:
                curves[row["name"]].append(row["value"])
    return curves


def is_same_curve(one: Sequence[float], other: Sequence[float]) -> bool:
    """One may stop sooner, as a checkpoint's history does."""
    return all(
        math.isclose(a, b, **_ROUNDING) or (math.isnan(a) and math.isnan(b))
        for a, b in zip(one, other, strict=False)
    )


def opening_losses(metrics: Iterable[Rows]) -> list[list[float]]:
    """Whatever they are called: `loss` in one format is `train/loss` in another."""
    curves = curves_in(rows[:_OPENING_ROWS] for rows in metrics)
    return [values for name, values in curves.items() if "loss" in name.lower()]


def share_a_loss(ones: list[list[float]], others: list[list[float]], *, values: int) -> bool:
    """Over at least that many different values."""
    return any(
        len(set(one[: len(other)])) >= values and is_same_curve(one, other)
        for one in ones
        for other in others
    )
