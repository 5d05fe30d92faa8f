"""The compiled loops of a scan. Their arrays are bare addresses, whose bounds nothing checks.

They lift out only values that are plainly written. Any other stays in the template, for DuckDB to
judge. Every loop stops at the NUL that ends the text.
"""

from typing import Any

import numpy as np
from numba import cfunc, njit, types

from tracker.readers.traces._scan import (
    KEY_BYTES,
    LIFTED_ID,
    NONE,
    TEMPLATES_AT_MOST,
    Bytes,
    Scan,
)

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_inner = njit(forceinline=True, **_OPTIONS, **_NO_WRAPPERS)

_QUOTE, _BACKSLASH, _COLON, _COMMA, _POINT, _MINUS, _PLUS, _ZERO, _E = b'"\\:,.-+0e'
_BRACE, _END_BRACE, _BRACKET, _END_BRACKET, _SPACE = b"{}[] "
_PH, _TS, _DUR, _ID, _ARGS = map(int.from_bytes, (b"ph", b"ts", b"dur", b"id", b"args"))
_TRUE, _NULL, _FALSE = map(int.from_bytes, (b"true", b"null", b"false"))
_LIFTED_ID = np.frombuffer(LIFTED_ID.encode(), np.uint8)
_WANTS_KEY, _WANTS_COLON, _WANTS_VALUE, _WANTS_COMMA = range(4)


@_inner
def _scan(text: Bytes, room: int, out: Scan) -> int:
    """Add the whole events that the text starts with. Returns where the last one ends."""
    events, templates = out.counts[0], out.counts[1]
    at = 0
    while events < room and templates < TEMPLATES_AT_MOST:
        start, first = _after_separators(text, at), out.templates_at[templates]
        if text[start] != _BRACE:
            break
        after, end = _split_event(text, start, out, events, first * 8)
        # What seems an event may be part of a broken one, unless another or the list's end follows.
        if after == NONE or text[_after_separators(text, after)] not in (_BRACE, _END_BRACKET):
            break
        out.templates[end] = _COMMA
        last = end // 8 + 1
        for padding in range(end + 1, last * 8):
            out.templates[padding] = _SPACE
        slot = _slot_of(first, last, out)
        if out.slots[slot] == NONE:
            out.slots[slot] = templates
            templates += 1
            out.templates_at[templates] = last
        out.template[events] = out.slots[slot]
        events, at = events + 1, after
    out.counts[0], out.counts[1] = events, templates
    return at


@_inner
def _slot_of(first: int, last: int, out: Scan) -> int:
    """The slot that holds the template in these words, else the free one for it."""
    digest = 0
    for index in range(first, last):
        digest = (digest ^ (digest >> 29) ^ out.words[index]) * 0x2545F4914F6CDD1D
    slot = digest >> 40
    while True:
        slot = (slot + 1) & (2 * TEMPLATES_AT_MOST - 1)
        number = out.slots[slot]
        if number == NONE:
            return slot
        known = out.templates_at[number]
        if out.templates_at[number + 1] - known == last - first:
            difference = 0
            for index in range(last - first):
                difference |= out.words[known + index] ^ out.words[first + index]
            if difference == 0:
                return slot


@_inner
def _split_event(text: Bytes, at: int, out: Scan, event: int, end: int) -> tuple[int, int]:
    """Write the event's template from `end`. Returns where the event and the template end."""
    out.start_ns[event], out.duration_ns[event], out.id[event] = 0, 0, NONE
    out.args_at[event + 1] = out.args_at[event]
    depth, key, seen, has_type = 0, 0, 0, False
    while True:
        byte = text[at]
        if byte == _QUOTE:
            after, is_plain = _copy_string(text, at, out.templates, end)
            if after == NONE:
                return NONE, NONE
            key = _word(text, at + 1, after - 1) if is_plain else NONE
            at, end = after, end + after - at
            continue
        out.templates[end] = byte
        at, end = at + 1, end + 1
        if byte == _COLON and depth == 1:
            member = (key == _TS) + 2 * (key == _DUR) + 4 * (key == _ID) + 8 * (key == _ARGS)
            if key == NONE or seen & member:  # it may be given twice
                return NONE, NONE
            seen, has_type = seen | member, has_type or key == _PH
            at = _after_spaces(text, at)
            if member:
                at, end = _lift(text, at, key, out, event, end)
        elif byte in (_BRACE, _BRACKET):
            depth += 1
        elif byte in (_END_BRACE, _END_BRACKET):
            depth -= 1
            if depth == 0:
                return (at, end) if has_type else (NONE, NONE)
        elif byte == _COMMA:
            at = _after_spaces(text, at)
        elif byte == 0:
            return NONE, NONE


@_inner
def _lift(text: Bytes, at: int, key: int, out: Scan, event: int, end: int) -> tuple[int, int]:
    """Move a plain value to its column, and put its stand-in into the template."""
    if key == _ARGS:
        after, args_end = _copy_object(text, at, out, out.args_at[event])
        if after == NONE or args_end - out.args_at[event] == len("{}"):
            return at, end
        out.args_at[event + 1] = args_end - 1
        out.templates[end], out.templates[end + 1] = _BRACE, _END_BRACE
        return after, end + 2
    whole, thousandths, after = _decimal(text, at)
    if key == _ID and whole != NONE and thousandths == NONE:
        out.id[event] = whole
        for index in range(len(_LIFTED_ID)):
            out.templates[end + index] = _LIFTED_ID[index]
        return after, end + len(_LIFTED_ID)
    # Whether a greater time is possible is for the SQL to say.
    if key == _TS and 0 <= whole < 3 * 10**15:
        out.start_ns[event] = whole * 1000 + max(thousandths, 0)
    elif key == _DUR and 0 <= whole < 10**11:
        out.duration_ns[event] = whole * 1000 + max(thousandths, 0)
    else:
        return at, end
    out.templates[end] = _ZERO
    return after, end + 1


@_inner
def _decimal(text: Bytes, start: int) -> tuple[int, int, int]:
    """A number with no sign or exponent: its whole part, its rounded thousandths, and its end."""
    at, whole, thousandths = start, 0, NONE
    while _is_digit(text[at]):
        whole = whole * 10 + text[at] - _ZERO
        at += 1
    is_plain = 0 < at - start <= 18 and (text[start] != _ZERO or at - start == 1)
    if text[at] == _POINT:
        at, thousandths = at + 1, 0
        is_plain &= _is_digit(text[at])
        for _ in range(4):
            is_there = _is_digit(text[at])
            thousandths = thousandths * 10 + is_there * (text[at] - _ZERO)
            at += is_there
        thousandths, at = (thousandths + 5) // 10, _after_digits(text, at)
    is_plain &= text[_after_spaces(text, at)] in (_COMMA, _END_BRACE)
    return whole if is_plain else NONE, thousandths, at


@_inner
def _copy_object(text: Bytes, at: int, out: Scan, end: int) -> tuple[int, int]:
    """Copy an object that is strict JSON in plain ASCII. Returns where it and its copy end."""
    if text[at] != _BRACE:
        return NONE, NONE
    # After a leading 1, a bit for each open bracket: 1 for an object's, and 0 for an array's.
    target, nesting, wants = out.args, 1, _WANTS_VALUE
    while True:
        at = _after_spaces(text, at)
        byte, after = text[at], at + 1
        target[end] = byte
        if byte == _QUOTE and wants in (_WANTS_KEY, _WANTS_VALUE):
            after, is_plain = _copy_string(text, at, target, end)
            if not is_plain or (wants == _WANTS_KEY and _is_kept(text, at, after, out)):
                return NONE, NONE
            wants += 1
        elif byte == _COLON and wants == _WANTS_COLON:
            wants = _WANTS_VALUE
        elif byte == _COMMA and wants == _WANTS_COMMA:
            wants = _WANTS_KEY if nesting & 1 else _WANTS_VALUE
        elif byte in (_BRACE, _BRACKET) and wants == _WANTS_VALUE and nesting < 2**32:
            nesting = 2 * nesting + (byte == _BRACE)
            wants = _WANTS_KEY if byte == _BRACE else _WANTS_VALUE
        elif byte == (_END_BRACE if nesting & 1 else _END_BRACKET):
            if wants != _WANTS_COMMA and target[end - 1] not in (_BRACE, _BRACKET):
                return NONE, NONE
            nesting, wants = nesting // 2, _WANTS_COMMA
            if nesting == 1:
                return after, end + 1
        else:
            after = _after_scalar(text, at)
            if after == NONE or wants != _WANTS_VALUE:
                return NONE, NONE
            for index in range(1, after - at):
                target[end + index] = text[at + index]
            wants = _WANTS_COMMA
        at, end = after, end + after - at


@_inner
def _copy_string(text: Bytes, at: int, target: Bytes, end: int) -> tuple[int, bool]:
    """Returns where the string ends, and whether it is ASCII with no escapes."""
    target[end] = _QUOTE
    shift, is_plain = end - at, True
    while True:
        at += 1
        byte = text[at]
        target[at + shift] = byte
        if byte == _QUOTE:
            return at + 1, is_plain
        if byte == _BACKSLASH or not 32 <= byte < 127:
            is_plain = False
            if byte == _BACKSLASH:
                at += 1
                target[at + shift] = text[at]
            if text[at] < 32:
                return NONE, False


@_inner
def _is_kept(text: Bytes, start: int, after: int, out: Scan) -> bool:
    length = after - start - len('""')
    return length < KEY_BYTES and out.kept_keys[length * 256 + text[start + 1]] != 0


@_inner
def _after_scalar(text: Bytes, start: int) -> int:
    at = start
    while 97 <= text[at] <= 122:
        at += 1
    if at > start:
        return at if _word(text, start, at) in (_TRUE, _FALSE, _NULL) else NONE
    start += text[start] == _MINUS
    at = start + 1 if text[start] == _ZERO else _after_digits(text, start)
    if at > start and text[at] == _POINT:
        start, at = at + 1, _after_digits(text, at + 1)
    if at > start and text[at] | 32 == _E:
        start = at + 1 + (text[at + 1] in (_PLUS, _MINUS))
        at = _after_digits(text, start)
    return at if at > start else NONE


@_inner
def _word(text: Bytes, start: int, end: int) -> int:
    """Up to five bytes as a number. Longer texts are all 0."""
    word = 0
    while start < end <= start + 5:
        word, start = word * 256 + text[start], start + 1
    return word


@_inner
def _after_spaces(text: Bytes, at: int) -> int:
    while text[at] in (32, 10, 13, 9):
        at += 1
    return at


@_inner
def _after_separators(text: Bytes, at: int) -> int:
    while text[at] in (_COMMA, 32, 10, 13, 9):
        at += 1
    return at


@_inner
def _after_digits(text: Bytes, at: int) -> int:
    while _is_digit(text[at]):
        at += 1
    return at


@_inner
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


_U8, _I32, _I64 = map(types.CPointer, (types.uint8, types.int32, types.int64))
_SCAN = types.NamedTuple(
    (_I64, _I32, _I64, _I64, _I64, _U8, _I32, _U8, _I64, _I32, _I32, _U8), Scan
)


@cfunc(types.int64(_U8, types.int64, types.CPointer(_SCAN)), **_OPTIONS)
def entry(text: Bytes, room: int, out: list[Scan]) -> int:
    return _scan(text, room, out[0])
