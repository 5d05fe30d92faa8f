"""Chrome traces from any other program, such as JAX, TensorFlow, Ray or PyTorch's old profiler."""

import re
from functools import partial

from tracker.readers.reading import Reader, Reading
from tracker.readers.source import SourceFile
from tracker.readers.traces.events import (
    Trace,
    has_events,
    rank_in_name,
    read_trace,
    stops_before_an_event,
)
from tracker.readers.traces.small_files import read_many

# JAX and TensorFlow write plugins/profile/<date>_<time>/<host>.trace.json.gz.
_XLA_PATH = re.compile(r".*/plugins/profile/[^/]+/([^/]+)\.trace\.json(?:\.\w+)?")


def recognises(source: SourceFile) -> bool:
    just_begun = source.head_text.strip() == "[" or '"ph"' in source.head_text
    return has_events(source) or (just_begun and stops_before_an_event(source))


def read(source: SourceFile) -> list[Reading]:
    return [_describe(source, read_trace(source, "chrome"))]


def _describe(source: SourceFile, trace: Trace) -> Reading:
    named = _XLA_PATH.fullmatch(str(source.path))
    return trace.reading(rank=rank_in_name(source), host=named[1] if named else None)


READER = Reader(
    "chrome",
    recognises,
    read,
    priority=-1,
    read_many=partial(read_many, trace_format="chrome", describe=_describe),
)
