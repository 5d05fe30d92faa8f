"""What paramiko's SFTP client does not do well enough: listing, and reading fast."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import paramiko
from paramiko.sftp import CMD_CLOSE, CMD_OPENDIR, CMD_READ, CMD_READDIR, CMD_STATUS, int64

# The most that OpenSSH sends in one reply. A server that sends less is asked for less.
_REQUEST_BYTES = 255 * 1024
# About 4 MB, twice what ssh keeps in flight. With 12 MB, large files stalled.
_REQUESTS_IN_FLIGHT = 16


class GulpingClient(paramiko.SFTPClient):
    """Empties the channel at each read, since paramiko moves all that is left after every one."""

    _received = memoryview(b"")

    def _read_all(self, size: int) -> bytes:
        pieces = []
        while size:
            if not self._received:
                self._received = memoryview(self.sock.recv(2**30))
            if not self._received:
                raise EOFError
            pieces.append(self._received[:size])
            self._received, size = self._received[size:], size - len(pieces[-1])
        return b"".join(pieces)


def list_folder(client: Any, folder: str) -> Iterator[tuple[bytes, paramiko.SFTPAttributes]]:
    """Like `listdir_attr`, which loses the whole folder to one name that is not UTF-8."""
    handle = client._request(CMD_OPENDIR, folder)[1].get_binary()
    with suppress(EOFError):
        while True:
            reply = client._request(CMD_READDIR, handle)[1]
            for _ in range(reply.get_int()):
                name, _long_name = reply.get_binary(), reply.get_binary()
                yield name, paramiko.SFTPAttributes._from_msg(reply)  # type: ignore[attr-defined]
    client._request(CMD_CLOSE, handle)


def read_file(client: Any, path: str, offset: int, end: int) -> Iterator[bytes]:
    """Closing is not waited for, which saves a small file one round trip in three."""
    file = client.open(path, "rb")
    try:
        yield from PipelinedReader(client, file).blocks(offset, end)
    finally:
        file._close(async_=True)


class PipelinedReader:
    """Keeps many requests in flight, in bounded memory.

    paramiko's `prefetch` buffers without bound, and falls back to one request at a time whenever
    its reader catches up with the thread that sends the requests.
    """

    def __init__(self, client: Any, file: Any) -> None:
        self._client = client
        self._handle = file.handle
        self._replies: dict[int, tuple[int, paramiko.Message]] = {}

    def blocks(self, offset: int, end: int) -> Iterator[bytes]:
        """Ends early if the file has shrunk."""
        in_flight: deque[tuple[int, int]] = deque()
        request_bytes, asked_up_to = _REQUEST_BYTES, offset
        while offset < end:
            while asked_up_to < end and len(in_flight) < _REQUESTS_IN_FLIGHT:
                size = min(request_bytes, end - asked_up_to)
                in_flight.append((self._ask(asked_up_to, size), size))
                asked_up_to += size
            request, size = in_flight.popleft()
            block = self._reply(request)
            if not block:
                return
            yield block
            offset += len(block)
            if len(block) < size:
                while in_flight:
                    self._reply(in_flight.popleft()[0])
                request_bytes, asked_up_to = len(block), offset

    def _ask(self, offset: int, size: int) -> int:
        return self._client._async_request(self, CMD_READ, self._handle, int64(offset), size)

    def _reply(self, request: int) -> bytes:
        while request not in self._replies:
            self._client._read_response()
        kind, message = self._replies.pop(request)
        if kind != CMD_STATUS:
            return message.get_binary()
        with suppress(EOFError):
            self._client._convert_status(message)
        return b""

    def _async_response(self, kind: int, message: paramiko.Message, request: int) -> None:
        """paramiko calls this with each reply."""
        self._replies[request] = (kind, message)
