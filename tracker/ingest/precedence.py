"""Which of a run's files is believed where they differ."""

from collections.abc import Iterable

from tracker.readers import Reading

_WEAKEST_ROLE_FIRST = ["context", "monitor", "trace", "log", "schedule"]


def strength(reading: Reading) -> tuple[int, int]:
    return _WEAKEST_ROLE_FIRST.index(reading.role), reading.authority


def strongest(readings: Iterable[Reading]) -> list[Reading]:
    candidates = list(readings)
    top = max(map(strength, candidates), default=None)
    return [reading for reading in candidates if strength(reading) == top]
