"""Numbers as people read them: about three digits, with a unit."""

import math
from collections import defaultdict
from collections.abc import Iterable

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


def shortened_apart(texts: Iterable[str], length: int) -> dict[str, str]:
    """Shorten each text, keeping the stretches that tell it from those that look the same."""
    alike = defaultdict(list)
    for text in dict.fromkeys(texts):
        alike[shortened(text, length)].append(text)
    short = {group[0]: cut for cut, group in alike.items()}
    for group in (group for group in alike.values() if len(group) > 1):
        middles = _without_shared_ends(group)
        room = length * 2 // 3
        if min(map(len, group)) > max(map(len, middles)):
            cuts = shortened_apart(middles, room)
            head = group[0][: length - room - 2]
            labels = [f"{head}…{cuts[middle]}…" for middle in middles]
        else:
            labels = [shortened(text, length - 4) for text in group]
        if len(set(labels)) < len(labels):
            labels = [f"{label} #{number}" for number, label in enumerate(labels, 1)]
        short |= zip(group, labels, strict=True)
    return short


def _without_shared_ends(texts: list[str], context: int = 6) -> list[str]:
    start = max(_shared_length(texts) - context, 0)
    end = max(_shared_length([text[start:][::-1] for text in texts]) - context, 0)
    return [text[start : len(text) - end] for text in texts]


def _shared_length(texts: list[str]) -> int:
    columns = enumerate(zip(*texts, strict=False))
    return next((i for i, column in columns if len(set(column)) > 1), min(map(len, texts)))
