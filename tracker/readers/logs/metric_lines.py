"""JSON Lines in which each object has a step or an epoch, and numbers."""

import json
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any

from tracker.readers.logs.metric_records import Record, RecordLog, has_counter
from tracker.readers.logs.values import flattened, number
from tracker.readers.reading import Reader, Reading
from tracker.readers.source import SourceFile

LINES_TO_JUDGE_BY = 30
# Objects that only wrap the metrics. Others lend their name: train/loss.
WRAPPERS = ("metrics", "data", "values", "logs")


def recognises(source: SourceFile) -> bool:
    lines = source.head_text.splitlines() if "{" in source.head_text else []
    filled = list(islice(filter(str.strip, lines), LINES_TO_JUDGE_BY))
    records = [record for line in filled if (record := _record(line)) is not None]
    counted = sum(has_counter(record) for record in records)
    # A lone object is a summary or a configuration, unless the file's name says otherwise.
    needed = 1 if source.path.suffix in (".jsonl", ".ndjson") else 2
    return counted >= needed and 2 * len(records) >= len(filled)


def read(source: SourceFile) -> list[Reading]:
    log = RecordLog("metric-lines", source)
    unread = []
    for line, text in enumerate(source.lines(), 1):
        if (record := _record(text)) is not None:
            log.add(line, record)
        elif text.lstrip().startswith("{"):
            unread.append(line)
    if unread:
        log.warnings.append(
            f"{len(unread)} line(s) were cut off or damaged and left out, the first being "
            f"line {unread[0]}."
        )
    return log.readings()


def _record(text: str) -> Record | None:
    if not text.lstrip().startswith("{"):
        return None
    try:
        fields = json.loads(text)
        for wrapper in WRAPPERS:
            if isinstance(fields.get(wrapper), dict):
                fields |= fields.pop(wrapper)
        typed = ((name, _typed(value)) for name, value in flattened(fields, "/"))
        return {name: value for name, value in typed if value is not None}
    except (ValueError, RecursionError):
        return None


def _typed(value: Any) -> float | datetime | str | None:
    if (found := number(value)) is not None or not isinstance(value, str):
        return found
    with suppress(ValueError):
        return datetime.fromisoformat(value)
    return value


READER = Reader("metric-lines", recognises, read, priority=-20)
