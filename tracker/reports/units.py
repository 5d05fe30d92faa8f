"""Numbers as people read them: about three digits, with a unit."""

import math

UNKNOWN = "–"


def number(value: float, digits: int = 4) -> str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else f"{value:g}"
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def time_unit(duration_s: float) -> tuple[str, float]:
    """The unit that suits a duration, and its length in seconds."""
    units = (("h", 3600, 7200), ("min", 60, 600), ("s", 1, 1), ("ms", 1e-3, 1e-3), ("µs", 1e-6, 0))
    fitting = ((name, size) for name, size, least in units if 0 < abs(duration_s) >= least)
    return next(fitting, ("s", 1))


def seconds(duration_s: float) -> str:
    name, size = time_unit(duration_s)
    return f"{number(duration_s / size, 3)} {name}"


def dollars(usd: float) -> str:
    """Cents, or two digits for less: a step often costs a fraction of a cent."""
    if usd == 0 or abs(usd) >= 0.1 or not math.isfinite(usd):
        return f"${usd:,.2f}"
    return f"${usd:.{1 - math.floor(math.log10(abs(usd)))}f}"


def percent(fraction: float) -> str:
    return f"{fraction:.0%}" if abs(fraction) >= 0.1 or fraction == 0 else f"{fraction:.1%}"


def size(count: float) -> str:
    for name, unit in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= unit:
            return f"{number(count / unit, 3)} {name}"
    return f"{number(count)} B"


def shortened(text: str, length: int) -> str:
    """Names often differ at their ends, so the middle goes."""
    half = (length - 1) // 2
    return text if len(text) <= length else f"{text[:half]}…{text[-half:]}"
