"""When each line of a block was printed, by the stamp that a logger put in front of it."""

import re
from enum import IntEnum
from typing import NamedTuple

from tracker.readers.logs.columns import US_PER_S, Column
from tracker.readers.logs.console.blocks import Block, Line, Shape

DAY_US = 86_400 * US_PER_S


class Kind(IntEnum):
    NONE = 0
    LOCAL = 1
    UTC = 2
    # 03/02/2026, taken as month first, which only the trainer or another date can confirm.
    YEAR_LAST = 3
    # Counted from the start of 1970.
    NO_YEAR = 4
    TIME_OF_DAY = 5


class Stamps(NamedTuple):
    # In microseconds, and NaN for a line without a stamp.
    at: Column
    kind: Column


STAMP = re.compile(
    r"(?<!\d)(?<!\d:)(?:(?:(?P<year>\d{4})[-/])?(?P<month>\d\d?)[-/](?P<day>\d\d?)"
    r"(?:[-/](?P<year_last>\d{4}))?(?:, |[ T_:-] ?)|(?<=\b[IWEF])(?P<month_day>\d{3,4}) )?"
    r"(?P<hour>\d\d):(?P<minute>[0-5]\d):(?P<second>[0-5]\d(?:\.\d+)?)(?:,(?P<milli>\d{3}))?"
    r"(?P<half> [AP]M)?(?P<zone>Z|[+-](?P<zone_hour>\d\d(?:\d\d)?)(?::(?P<zone_minute>\d\d))?\b)?"
)
# These announce the time in the middle of a line.
_ANNOUNCEMENT = re.compile(r"(?:\] datetime:|\* (?:JOB|STEP) .* (?:CANCELLED|FAILED) AT) $")
# After these, a date is what the line is about.
_SUBJECT = re.compile(
    r"(?<!pid)=|['\"#]|\.\.\.|date\b|time\b|\b(?:built|commit|version|created|modified|expir\w+"
    r"|eta|elapsed|took|step|epoch|loss|at|on|in|since|until)\b",
    re.I,
)
_OPENING = re.compile(rb".*?0:0:0(?:[,:+-]0|Z| [AP]M)*")
_MOST_PREFIX_WORDS = 4
_PARTS = (
    *("year", "year_last", "month", "day", "month_day"),
    *("hour", "minute", "second", "milli", "zone_hour", "zone_minute"),
)


def stamp_in(line: Line) -> re.Match[str] | None:
    """The match is in `line.as_printed`."""
    found = STAMP.search(line.as_printed, 0, line.start + 200)
    if not found:
        return None
    before = line.as_printed[line.start : found.start()]
    is_prefix = len(before.split()) <= _MOST_PREFIX_WORDS and not _SUBJECT.search(before)
    return found if is_prefix or _ANNOUNCEMENT.search(before) else None


def stamps_of(block: Block) -> Stamps:
    import numpy as np

    # Shapes that begin alike have their stamps in the same place, whatever their messages.
    openings: dict[bytes, int] = {}
    known, chosen = [[-1] * (len(_PARTS) + 3)], [0] * len(block.shapes)
    for shape in block.shapes_holding(["0:0:0"]):
        opening = _OPENING.match(block.shapes[shape])[0]  # type: ignore[index]
        if opening not in openings:
            openings[opening] = len(known)
            known.append(_layout(block, shape) or known[0])
        chosen[shape] = openings[opening]
    layouts = np.array(known)[chosen]

    stamps = Stamps(np.full(len(block), np.nan), np.zeros(len(block), np.int8))
    rows = np.flatnonzero(layouts[block.shape_of, len(_PARTS)] > 0)
    if len(rows):
        *tokens, kind, sign, half = layouts[block.shape_of[rows]].T
        parts = {
            name: np.where(token < 0, 0, np.abs(block.numbers(rows, token.clip(0))))
            for name, token in zip(_PARTS, tokens, strict=True)
        }
        with np.errstate(all="ignore"):
            parts["hour"] = np.where(half < 0, parts["hour"], parts["hour"] % 12 + half)
            stamps.at[rows] = _microseconds(parts, kind, sign)
        stamps.kind[rows] = np.where(np.isnan(stamps.at[rows]), Kind.NONE, kind)
    return stamps


def _layout(block: Block, shape: Shape) -> list[int] | None:
    """The token of each part or -1, the kind, the zone's sign, and the hours that PM adds or -1."""
    line = block.example(shape)
    if not (found := stamp_in(line)):
        return None
    tokens = block.tokens_within(line, [found.span(part) for part in _PARTS])
    sign = -1 if (found["zone"] or "").startswith("-") else 1
    half = {" AM": 0, " PM": 12}.get(found["half"], -1)
    return [*(each[0] if each else -1 for each in tokens), _kind(found), sign, half]


def _kind(found: re.Match[str]) -> Kind:
    if found["year"]:
        return Kind.UTC if found["zone"] else Kind.LOCAL
    if found["year_last"]:
        return Kind.YEAR_LAST
    return Kind.NO_YEAR if found["month"] or found["month_day"] else Kind.TIME_OF_DAY


def _microseconds(parts: dict[str, Column], kind: Column, sign: Column) -> Column:
    import numpy as np

    year = np.where(kind >= Kind.NO_YEAR, 1970, parts["year"] + parts["year_last"])
    month = parts["month"] + parts["month_day"] // 100 + (kind == Kind.TIME_OF_DAY)
    day = parts["day"] + parts["month_day"] % 100 + (kind == Kind.TIME_OF_DAY)
    is_day_first = (kind >= Kind.YEAR_LAST) & (month > 12)
    month, day = np.where(is_day_first, day, month), np.where(is_day_first, month, day)
    zone = parts["zone_hour"]
    zone = np.where(zone < 24, zone * 60, zone // 100 * 60 + zone % 100) + parts["zone_minute"]
    minutes = parts["hour"] * 60 + parts["minute"] - sign * zone * (kind == Kind.UTC)
    seconds = minutes * 60 + parts["second"] + parts["milli"] / 1000

    is_sound = (year >= 1970) & (year < 2200) & (month >= 1) & (month <= 12)
    is_sound &= (day >= 1) & (day <= 31) & (np.abs(seconds) < 2 * 86_400)
    months = np.where(is_sound, (year - 1970) * 12 + month - 1, 0).astype(np.int64)
    days = months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64) + day - 1
    return np.where(is_sound, days * DAY_US + np.round(seconds * US_PER_S), np.nan)


def in_year_of(at: Column, near: float) -> Column:
    """Moments without a year, each in the year that brings it nearest to a known moment."""
    import numpy as np

    year = np.datetime64(int(near), "us").astype("datetime64[Y]").astype(np.int64)
    moments = at.astype(np.int64).astype("datetime64[us]")
    months = moments.astype("datetime64[M]")
    choices = np.array(
        [(months + 12 * each) + (moments - months) for each in (year - 1, year, year + 1)]
    ).astype(np.int64)
    return choices[np.abs(choices - near).argmin(axis=0), np.arange(len(at))].astype(float)
