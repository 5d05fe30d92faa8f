"""Protocol Buffers without their schemas: a message's fields by number, and where each lies."""

from collections.abc import Iterator

VARINT, FIXED_64, BYTES, FIXED_32 = 0, 1, 2, 5


def varint(data: bytes, start: int) -> tuple[int, int]:
    """The number at `start`, as a signed 64-bit one, and where it ends."""
    number = 0
    for count, byte in enumerate(data[start : start + 10]):
        number |= (byte & 127) << 7 * count
        if byte < 128:
            return (number + 2**63) % 2**64 - 2**63, start + count + 1
    raise ValueError("a number has no end")


def spans(data: bytes, start: int = 0, end: int | None = None) -> Iterator[tuple[int, int, int]]:
    """Each field's number, and the start and end of its value. Damage raises ValueError."""
    end = len(data) if end is None else end
    while start < end:
        key, start = (data[start], start + 1) if data[start] < 128 else varint(data, start)
        kind = key & 7
        if kind == BYTES:
            is_short = start < end and data[start] < 128
            size, start = (data[start], start + 1) if is_short else varint(data, start)
        elif kind == VARINT:
            size = varint(data, start)[1] - start
        else:
            size = 8 if kind == FIXED_64 else 4 if kind == FIXED_32 else -1
        if size < 0 or start + size > end:
            raise ValueError("a field does not fit its message")
        yield key >> 3, start, start + size
        start += size


class Message:
    """A field that is absent reads as empty or zero, as in generated classes."""

    __slots__ = ("_fields",)

    def __init__(self, data: bytes) -> None:
        self._fields: dict[int, list[bytes]] = {}
        for number, start, end in spans(data):
            self._fields.setdefault(number, []).append(data[start:end])

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def all(self, number: int) -> list[bytes]:
        return self._fields.get(number, [])

    def raw(self, number: int) -> bytes:
        return self._fields[number][-1] if number in self._fields else b""

    def text(self, number: int) -> str:
        return self.raw(number).decode(errors="replace")

    def texts(self, number: int) -> list[str]:
        return [raw.decode(errors="replace") for raw in self.all(number)]

    def integer(self, number: int) -> int:
        return varint(self.raw(number) or b"\0", 0)[0]

    def message(self, number: int) -> "Message":
        return Message(self.raw(number))

    def messages(self, number: int) -> list["Message"]:
        return [Message(raw) for raw in self.all(number)]
