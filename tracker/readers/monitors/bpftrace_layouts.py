"""Which columns a bpftrace file has, as regular expressions for its rows.

The scripts changed often. A header settles the columns; without one, the file's name gives the
kind of call, and its first rows choose among the layouts known for that kind.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tracker.errors import BadFileError
from tracker.readers.monitors.samples import plain_head
from tracker.readers.source import SourceFile

# Nanoseconds since boot, perhaps with the time of day; or, in processed files, a time in UTC.
BOOT_STAMP = r"^\s*(?P<boot>\d{9,18})(?:\s+(?P<time>\d\d:\d\d:\d\d))?"
ISO_STAMP = r"^\s*(?P<iso>2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9})"

_ALIGNMENT_ROW = re.compile(r"\s*\d{9,18}\s+\d\d:\d\d:\d\d\s*$")
_ANY = r"\S+"
_CELLS = {
    "PID": r"(?P<pid>\d{1,10})",
    "COMM": r"\S.*?",
    "DONECOMM": r"\S.*?",
    "DISK": r"(?P<path>\S+)",
    "T": r"(?P<direction>[RW])",
    "BYTES": r"(?P<bytes>-?\d+)",
    "LAT": r"(?P<latency>-?\d+)",
    "HEX": r"0x[0-9a-f]+",
    "FUNCTION": r"(?P<call>mkdir|rmdir|unlink|create?)(?:at)?(?:\(\))?",
    "MKDIR": r"(?P<call>mkdir)(?:at)?(?:\(\))?",
    "CREATE": r"(?P<call>create?)(?:\(\))?",
}
_SYNONYMS = {"RET": "BYTES", "SIZE": "BYTES", "FILE": "FILENAME", "LATENCY": "LAT"}
_NAME_COLUMNS = ("FILENAME", "FULLPATH")
_KIND_IN_NAME = re.compile(
    r"(?:^|trace[_-])(read|write|bio|open|close|create|time_align)(?:at)?(?![a-z])"
)
_WITHOUT_HEADER = {
    "read": ["PID OFFSET BYTES LAT FILENAME", "PID BYTES LAT FILENAME"],
    "write": ["PID OFFSET BYTES LAT FILENAME", "PID HEX LAT FILENAME", "PID BYTES LAT FILENAME"],
    "bio": ["PID NAME DISK T BYTES SECTOR LAT", "PID NAME DISK T BYTES LAT", "PID T BYTES LAT"],
    "open": ["PID FD LAT FULLPATH FILENAME", "PID LAT FULLPATH FILENAME"],
    "close": ["PID FD LAT FILENAME", "PID LAT FILENAME"],
    "time_align": [""],
}
# One file mixes these. The last has no latency.
_CREATE_AND_DELETE = [
    "PID MKDIR MODE LAT FILENAME",
    "PID FUNCTION LAT FILENAME FULLPATH",
    "PID TID CREATE MODE FILENAME",
]


class LineFormat(NamedTuple):
    # read, write, bio, open, close, create or time_align
    kind: str
    # A row is read by the first that matches it.
    patterns: list[str]


def is_trace(source: SourceFile) -> bool:
    if labels := _header(source):
        return _kind(labels, source) is not None
    rows = _first_rows(source)
    if _named_kind(source) is None:
        return bool(rows) and all(map(_ALIGNMENT_ROW.match, rows))
    if not rows or 3 * len(rows) < len(plain_head(source)):
        return False
    # read_times.txt may be anything, but trace_read.out deserves a message.
    return "trace" in source.path.name.casefold() or _fitting_layout(source) is not None


def layout_of(source: SourceFile) -> LineFormat:
    if layout := _fitting_layout(source):
        return layout
    raise BadFileError(
        "This trace has no header, and its rows fit no known layout. Add a first line that names "
        "the columns, such as `TIMESTAMP PID OFFSET BYTES LAT FILENAME`."
    )


def _fitting_layout(source: SourceFile) -> LineFormat | None:
    labels, rows = _header(source), _first_rows(source)
    kind = (_kind(labels, source) if labels else _named_kind(source)) or "time_align"
    stamp = ISO_STAMP if rows and re.match(ISO_STAMP, rows[0]) else BOOT_STAMP
    if kind == "create":
        return LineFormat(kind, [_pattern(stamp, names.split()) for names in _CREATE_AND_DELETE])
    if labels:
        return LineFormat(kind, [_pattern(stamp, labels)])
    for names in _WITHOUT_HEADER[kind]:
        exact = re.compile(_pattern(stamp, names.split(), spaces_in_names=False))
        if 2 * sum(bool(exact.match(row)) for row in rows) > len(rows):
            return LineFormat(kind, [_pattern(stamp, names.split())])
    return None


def _header(source: SourceFile) -> list[str]:
    for line in plain_head(source):
        line = line.strip().upper()
        if re.match(r"TIMESTAMP\s+(PID\s|TIME\b)", line):
            labels = re.sub(r"\s?\(\w+\)|(?<=BUFFER) ADDR", "", line).split()
            return [_SYNONYMS.get(label, label) for label in labels]
    return []


def _kind(labels: list[str], source: SourceFile) -> str | None:
    if labels == ["TIMESTAMP", "TIME"]:
        return "time_align"
    if "LAT" not in labels or "PID" not in labels or "ADDRESS" in labels:
        return None
    for label, kind in (("DISK", "bio"), ("FUNCTION", "create"), ("FULLPATH", "open")):
        if label in labels:
            return kind
    named = _named_kind(source)
    if "BYTES" not in labels:
        return named if named in ("open", "write") else "close" if "FD" in labels else None
    if named in ("read", "write"):
        return named
    # The two headers differ only in a word for the size.
    return "read" if re.search(r"\sRET\b", source.head_text[:1000].upper()) else "write"


def _named_kind(source: SourceFile) -> str | None:
    match = _KIND_IN_NAME.search(source.path.name.casefold())
    return match[1] if match else None


def _first_rows(source: SourceFile) -> list[str]:
    """Lines that start with a stamp. The last may be cut, and counts only if it is alone."""
    stamped = (rf"{BOOT_STAMP}(\s+\d+\s|\s*$)", rf"{ISO_STAMP}\s+\d+\s")
    rows = [line for line in plain_head(source) if any(re.match(p, line) for p in stamped)]
    return rows[:-1] or rows


def _pattern(stamp: str, labels: Iterable[str], spaces_in_names: bool = True) -> str:
    columns = [label for label in dict.fromkeys(labels) if label not in ("TIMESTAMP", "TIME")]
    cells = "".join(rf"\s+{_CELLS.get(c, _ANY)}" for c in columns if c not in _NAME_COLUMNS)
    names = [column for column in columns if column in _NAME_COLUMNS]
    if not names:
        return rf"{stamp}{cells}\s*$"
    rest = r"\S.*?" if spaces_in_names else r"\S+" + r"(?:\s+\S+)?" * (len(names) - 1)
    if names == ["FULLPATH", "FILENAME"]:
        return rf"{stamp}{cells}(?:\s+(?P<path_then_name>{rest}))?\s*$"
    # Where the bare name comes first, the full path is what follows it.
    before = r"(?:\S+\s+)?" if len(names) == 2 and spaces_in_names else ""
    return rf"{stamp}{cells}(?:\s+{before}(?P<path>{rest}))?\s*$"
