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
_XLA_PATH = re.compile(
    r"(?P<log_dir>.*)/plugins/profile/[^/]+/(?P<host>[^/]+)\.trace\.json(?:\.\w+)?"
)


def recognises(source: SourceFile) -> bool:
    just_begun = source.head_text.strip() == "[" or '"ph"' in source.head_text
    return has_events(source) or (just_begun and stops_before_an_event(source))


def read(source: SourceFile) -> list[Reading]:
    return [_describe(source, read_trace(source, "chrome"))]


def _describe(source: SourceFile, trace: Trace) -> Reading:
    named = _XLA_PATH.fullmatch(str(source.path))
    reading = trace.reading(rank=rank_in_name(source), host=named["host"] if named else None)
    if named:  # it gives no process id, but a process keeps to one folder
        reading.process = f"{named['host']}:{named['log_dir']}"
    return reading


READER = Reader(
    "chrome",
    recognises,
    read,
    priority=-1,
    read_many=partial(read_many, trace_format="chrome", describe=_describe),
)
