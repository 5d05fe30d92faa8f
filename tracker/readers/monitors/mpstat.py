"""`mpstat`, in any locale. `sar -u` has the same form."""

import re

from tracker.readers.monitors.samples import (
    TIME_OF_DAY,
    Samples,
    WallClock,
    plain_head,
    plain_lines,
)
from tracker.readers.monitors.sysstat import add_cpu, midnights
from tracker.readers.reading import Reader, Reading
from tracker.readers.source import SourceFile

_BANNER = re.compile(r"\s*Linux \S+ \((?P<host>[^)]*)\)\s+(?P<date>\d\S+)\s")
# Some locales put the zone's abbreviation after the time. Averages have no time, and do not match.
_LINE = re.compile(rf"\s*{TIME_OF_DAY}(?:\s+(?!CPU)[A-Z]{{3,4}}(?=\s+\w+\s))?\s+(\S+)\s+(.*)")
_PERCENTAGE = re.compile(r"\d+[.,]\d+")
# The columns of a filtered copy, which has no header.
_USUAL = ["usr", "nice", "sys", "iowait", "irq", "soft", "steal", "guest", "gnice", "idle"]


def recognises(source: SourceFile) -> bool:
    for line in filter(None, map(_LINE.match, plain_head(source))):
        label, cells = line[5].casefold(), line[6].casefold().split()
        if label == "cpu" and "%idle" in cells:
            return True
        if label == "all" and len(cells) == len(_USUAL) and all(map(_PERCENTAGE.fullmatch, cells)):
            return True
    return False


def read(source: SourceFile) -> list[Reading]:
    samples, clock = Samples(source), WallClock()
    twelve_hour = any(line[4] for line in map(_LINE.match, plain_head(source)) if line)
    # None within the tables of nodes and interrupts, which have `all` rows of their own.
    columns: list[str] | None = _USUAL
    for number, text in plain_lines(source):
        if banner := _BANNER.match(text):
            samples.host, date = banner["host"], banner["date"]
            clock = WallClock(midnights([date], twelve_hour, samples.warnings)[date])
        elif line := _LINE.match(text):
            samples.now = clock.moment(line[1], line[2], line[3], line[4])
            label, cells = line[5].casefold(), line[6].casefold().split()
            if label != "all" and not label.isdigit():
                is_cpu_table = label == "cpu" and "%idle" in cells
                columns = [cell.lstrip("%") for cell in cells] if is_cpu_table else None
            elif columns:
                try:
                    add_cpu(samples, label, _percentages(columns, cells, text))
                except ValueError:
                    samples.skip(number)
    return [samples.reading()]


def _percentages(columns: list[str], cells: list[str], text: str) -> dict[str, float]:
    if not text.endswith("\n") and not re.search(r"[.,]\d\d\s*$", text):
        raise ValueError("The last number is cut short.")
    values = (float(cell.replace(",", ".")) for cell in cells)
    return dict(zip(columns, values, strict=True))


READER = Reader("mpstat", recognises, read, priority=10)
