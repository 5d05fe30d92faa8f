"""Split a piece's events into what varies among them and a template of all the rest."""

import mmap
from collections.abc import Callable
from functools import cache
from pathlib import Path
from threading import Lock
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tracker import machine_code
from tracker.readers.traces.pieces import Piece
from tracker.readers.traces.rules import ARGUMENTS_USED

Bytes: TypeAlias = NDArray[np.uint8]
Ints: TypeAlias = NDArray[np.int64]

NONE = -1
# What a template holds in place of a lifted `id`. Times become 0, and arguments {}.
LIFTED_ID = '"#lifted#"'
TEMPLATES_AT_MOST = 2**16
KEY_BYTES = 64

# By length and first byte, so a few other keys keep their arguments in the template too.
_KEPT_KEYS = np.zeros((KEY_BYTES, 256), np.uint8)
for _key in ARGUMENTS_USED:
    _KEPT_KEYS[len(_key), ord(_key[0])] = 1

_loading = Lock()


class Scan(NamedTuple):
    """The compiled loops are given these arrays' addresses, in this order."""

    # By event. A time that was not lifted is 0, and such an id is NONE.
    template: NDArray[np.int32]
    start_ns: Ints
    duration_ns: Ints
    id: Ints
    # The lifted arguments without their spaces and last brace, and where each event's start.
    args: Bytes
    args_at: NDArray[np.int32]
    # The templates, each with a comma and padded to whole words, and the word that each starts at.
    templates: Bytes
    words: Ints
    templates_at: NDArray[np.int32]
    # A hash table of the templates' numbers.
    slots: NDArray[np.int32]
    kept_keys: Bytes


def scanned(piece: Piece) -> Scan | None:
    """None if the piece is unsound, or its events are too unlike each other."""
    with _loading:
        if not (loops := _loops()):
            return None
    with piece.path.open("rb") as file:
        text = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)
    text[-1] = 0  # in place of the piece's own bracket or space
    out = _room_for(len(text))
    room, addresses = len(out.template), np.array([array.ctypes.data for array in out])
    events = loops(text.ctypes.data, len(text), piece.has_commas, room, addresses.ctypes.data)
    if events == NONE:
        return None
    templates = out.template[:events].max() + 1
    return out._replace(
        template=out.template[:events],
        start_ns=out.start_ns[:events],
        duration_ns=out.duration_ns[:events],
        id=out.id[:events],
        args_at=out.args_at[: events + 1],
        templates=out.templates[: out.templates_at[templates] * 8],
        templates_at=out.templates_at[:templates],
    )


def _room_for(text_bytes: int) -> Scan:
    """Enough for any text of this length. Only the pages that get written take memory."""
    events = text_bytes // 32 + 1  # the loops give up on more
    # A template outgrows its event by at most a stand-in, a comma and padding.
    words = np.empty((text_bytes + (len(LIFTED_ID) + 8) * TEMPLATES_AT_MOST) // 8 + 1, np.int64)
    return Scan(
        template=np.empty(events, np.int32),
        start_ns=np.empty(events, np.int64),
        duration_ns=np.empty(events, np.int64),
        id=np.empty(events, np.int64),
        args=np.empty(text_bytes, np.uint8),
        args_at=np.zeros(events + 1, np.int32),
        templates=words.view(np.uint8),
        words=words,
        templates_at=np.zeros(TEMPLATES_AT_MOST + 1, np.int32),
        slots=np.full(2 * TEMPLATES_AT_MOST, NONE, np.int32),
        kept_keys=_KEPT_KEYS,
    )


@cache
def _loops() -> Callable[..., int] | None:
    sources = [Path(__file__), Path(__file__).with_name("_scan_loops.py")]
    return machine_code.load(f"{__name__}_loops", sources, arguments=5)
