"""JSON objects that each have a step or an epoch, and numbers: one to a line, or in an array."""

import json
import re
from contextlib import suppress
from datetime import datetime
from itertools import accumulate, islice
from typing import Any

from tracker import limits
from tracker.errors import BadFileError
from tracker.readers.delimited import long_head
from tracker.readers.logs.metric_records import Record, RecordLog, has_counter
from tracker.readers.logs.values import flattened, number
from tracker.readers.printed import left_out
from tracker.readers.reading import Reader, Reading
from tracker.readers.source import SourceFile, too_deep

LINES_TO_JUDGE_BY = 30
ARRAY_START = re.compile(r"\s*\[\s*(?=\{)")
NUMBER_FIELDS = re.compile(r'(?:"[^"]{1,200}": ?[-+\w.]+, ?){8}')
STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
# Objects that only wrap the metrics. Others lend their name: train/loss.
WRAPPERS = ("metrics", "data", "values", "logs")

_decode = json.JSONDecoder().raw_decode


def recognises(source: SourceFile) -> bool:
    head = source.head_text
    if array := ARRAY_START.match(head):
        return has_counter(_record_in(head[array.end() :]) or ())
    lines = head.splitlines() if "{" in head else []
    # Large JSON documents are one long line too, but hold no flat list of numbers at its start.
    if NUMBER_FIELDS.search(head[:4096]) and head.lstrip().startswith("{"):
        lines = long_head(source).splitlines()
    filled = list(islice(filter(str.strip, lines), LINES_TO_JUDGE_BY))
    records = [record for line in filled if (record := _record_in(line)) is not None]
    counted = sum(has_counter(record) for record in records)
    # A lone object is a summary or a configuration, unless the file's name says otherwise.
    needed = 1 if source.path.suffix.lower() in (".jsonl", ".ndjson") else 2
    return counted >= needed and 2 * len(records) >= len(filled)


def read(source: SourceFile) -> list[Reading]:
    log = RecordLog("metric-lines", source)
    if ARRAY_START.match(source.head_text):
        for position, fields in enumerate(source.json(), 1):
            if isinstance(fields, dict):
                log.add(position, _record(fields))
        return log.readings()
    unread = []
    for line, text in enumerate(source.lines(), 1):
        if _is_too_deep(text):
            raise BadFileError(f"Line {line}: {too_deep()}")
        if (record := _record_in(text)) is not None:
            log.add(line, record)
        elif text.lstrip().startswith("{"):
            unread.append(line)
    log.warnings += left_out(unread)
    return log.readings()


def _is_too_deep(text: str) -> bool:
    if text.count("{") + text.count("[") <= limits.JSON_DEPTH or text.lstrip()[:1] != "{":
        return False
    brackets = re.findall(r"[][{}]", STRING.sub("", text))
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in brackets)
    return any(depth > limits.JSON_DEPTH + 1 for depth in depths)


def _record_in(text: str) -> Record | None:
    """The object that the text starts with, if no more than a comma or a bracket follows it."""
    text = text.lstrip()
    if not text.startswith("{"):
        return None
    try:
        fields, end = _decode(text)
        return _record(fields) if text[end:].lstrip()[:1] in ("", ",", "]") else None
    except (ValueError, RecursionError):
        return None


def _record(fields: dict[str, Any]) -> Record:
    for wrapper in WRAPPERS:
        if isinstance(fields.get(wrapper), dict):
            fields |= fields.pop(wrapper)
    typed = ((name, _typed(value)) for name, value in flattened(fields, "/"))
    return {name: value for name, value in typed if value is not None}


def _typed(value: Any) -> float | datetime | str | None:
    if (found := number(value)) is not None or not isinstance(value, str):
        return found
    with suppress(ValueError):
        return datetime.fromisoformat(value)
    return value


READER = Reader("metric-lines", recognises, read, priority=-20)
