"""Horovod's timeline: one file for the whole job, with a process for each tensor."""

import re

from tracker.readers.reading import Reader, Reading
from tracker.readers.source import SourceFile
from tracker.readers.traces.events import has_events, rank_in_name, read_trace

_OWN_EVENTS = re.compile(r'"(NEGOTIATE_[A-Z]+|CYCLE_START)"')


def recognises(source: SourceFile) -> bool:
    return has_events(source) and bool(_OWN_EVENTS.search(source.head_text))


def read(source: SourceFile) -> list[Reading]:
    # Horovod leaves out the closing bracket even when all went well.
    reading = read_trace(source, "horovod").reading(may_be_unclosed=True)
    reading.rank = rank_in_name(source)
    return [reading]


READER = Reader("horovod", recognises, read)
