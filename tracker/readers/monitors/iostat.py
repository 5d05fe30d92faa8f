"""`iostat -o JSON` and `mpstat -o JSON`, also when a signal left the document open."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tracker.errors import BadFileError
from tracker.readers.dates import nanoseconds, parse_moment
from tracker.readers.monitors.samples import MIB, PERCENT, TIME_OF_DAY, Samples, WallClock
from tracker.readers.monitors.sysstat import add_cpu, midnights
from tracker.readers.reading import Clock, Reader, Reading
from tracker.readers.source import SourceFile

# sysstat's kB and MB are powers of two, and its blocks and sectors are 512 bytes.
_DISK_MEASURES = {
    "util": ("busy_fraction", PERCENT),
    "r/s": ("reads_per_s", 1),
    "w/s": ("writes_per_s", 1),
    "r_await": ("read_latency_s", 0.001),
    "w_await": ("write_latency_s", 0.001),
    "aqu-sz": ("queue_length", 1),
    "avgqu-sz": ("queue_length", 1),
    **{
        key: (name, scale)
        for name, letter, word in (
            ("read_bytes_per_s", "r", "read"),
            ("written_bytes_per_s", "w", "wrtn"),
        )
        for short, long, scale in (("MB", "MB", MIB), ("kB", "kB", 1024), ("sec", "Blk", 512))
        for key in (f"{letter}{short}/s", f"{long}_{word}/s")
    },
}
_START = re.compile(r'\{\s*"sysstat"\s*:')
_TEXT = re.compile(r"\s*Linux .*CPU\)\s+(?:\d.*\s+)?(?:avg-cpu:|Device)")
_STATISTICS = re.compile(r'"statistics"\s*:\s*\[')
_BETWEEN = re.compile(r"[\s,]*")
_STAMP = re.compile(rf"(?:(?P<date>\S+)\s+)?{TIME_OF_DAY}(?:\s+[A-Z]{{3,4}})?")
# Some versions write the locale's decimal comma even in JSON.
_DECIMAL_COMMA = re.compile(r'(":\s*\d+),(?=\d)')

Entry = dict[str, Any]


def recognises(source: SourceFile) -> bool:
    return bool(_START.search(source.head_text, endpos=1000) or _TEXT.match(source.head_text))


def read(source: SourceFile) -> list[Reading]:
    if _TEXT.match(source.head_text):
        raise BadFileError(
            "It is iostat's text output, and only its JSON is read. "
            "Record with `iostat -o JSON -tdxy 1`."
        )
    samples = Samples(source)
    clock: Clock = "local"
    # Each start of the program adds a document, if its output is appended.
    for document in _START.split(_DECIMAL_COMMA.sub(r"\1.", source.text()))[1:]:
        samples.host = _field(document, "nodename") or samples.host
        entries = list(_entries(document))
        try:
            stamps = [entry.get("timestamp") for entry in entries]
            moments, clock = _moments(stamps, _field(document, "date"), samples.warnings)
            for samples.now, entry in zip(moments, entries, strict=True):
                _add_entry(samples, entry)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
            raise BadFileError(
                f"A sample is not as sysstat writes it ({error}). "
                "Ingest the output of `iostat -o JSON -t` unchanged."
            ) from error
    reading = samples.reading(clock)
    reading.format = "mpstat" if '"cpu-load"' in source.head_text else None
    return [reading]


def _field(document: str, name: str) -> str | None:
    match = re.search(rf'"{name}"\s*:\s*"((?:[^"\\]|\\/)*)"', document)
    return match[1].replace("\\/", "/") if match else None


def _entries(document: str) -> Iterator[Entry]:
    """The whole samples. They are decoded one by one, since the list may never be closed."""
    start = _STATISTICS.search(document)
    position, decoder, count = start.end() if start else len(document), json.JSONDecoder(), 0
    while document.startswith("{", position := _skip_separators(document, position)):
        count += 1
        try:
            entry, position = decoder.raw_decode(document, position)
        except json.JSONDecodeError as error:
            if "}" not in document[error.pos :]:
                return
            raise _damaged(count, error.msg) from error
        except (RecursionError, ValueError) as error:
            raise _damaged(count, "it is too large or nested too deeply") from error
        yield entry
    if "{" in document[position:]:
        raise _damaged(count + 1, "something else stands before it")


def _skip_separators(document: str, position: int) -> int:
    match = _BETWEEN.match(document, position)
    return match.end() if match else position


def _damaged(number: int, cause: str) -> BadFileError:
    return BadFileError(f"Sample {number} is not valid JSON ({cause}). Mend it or remove it.")


def _moments(
    stamps: list[str | None], start_date: str | None, warnings: list[str]
) -> tuple[list[int | None], Clock]:
    if not stamps or not all(stamps):
        return [None] * len(stamps), "local"
    texts = [stamp.strip() for stamp in stamps if stamp]
    local = [match for match in map(_STAMP.fullmatch, texts) if match]
    if len(local) < len(texts):
        full = [parse_moment(text) for text in texts]
        return [nanoseconds(moment) for moment in full], "utc" if full[0].tzinfo else "local"
    # mpstat gives the date only once.
    dates = [match["date"] or start_date or "1970-01-01" for match in local]
    starts = midnights(list(dict.fromkeys(dates)), bool(local[0][5]), warnings)
    clocks = {date: WallClock(start) for date, start in starts.items()}
    times = (match.groups()[1:] for match in local)
    return [clocks[date].moment(*time) for date, time in zip(dates, times, strict=True)], "local"


def _add_entry(samples: Samples, entry: Entry) -> None:
    if "avg-cpu" in entry:
        add_cpu(samples, "all", entry["avg-cpu"])
    for load in entry.get("cpu-load", []):
        add_cpu(samples, str(load["cpu"]), load)
    for disk in entry.get("disk", []):
        for key, value in disk.items():
            if key in _DISK_MEASURES and value is not None:
                name, scale = _DISK_MEASURES[key]
                samples.add(str(disk["disk_device"]), name, float(value), scale)


READER = Reader("iostat", recognises, read, priority=10)
