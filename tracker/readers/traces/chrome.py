"""Chrome traces from any other program, such as TensorFlow, Ray or PyTorch's old profiler."""

from tracker.readers.reading import Reader, Reading
from tracker.readers.source import SourceFile
from tracker.readers.traces.events import (
    has_events,
    rank_in_name,
    read_trace,
    stops_before_an_event,
)


def recognises(source: SourceFile) -> bool:
    just_begun = source.head_text.strip() == "[" or '"ph"' in source.head_text
    return has_events(source) or (just_begun and stops_before_an_event(source))


def read(source: SourceFile) -> list[Reading]:
    reading = read_trace(source, "chrome").reading()
    reading.rank = rank_in_name(source)
    return [reading]


READER = Reader("chrome", recognises, read, priority=-1)
