"""The reading half of SFTP version 3, over one of paramiko's channels.

paramiko's own client loses a whole folder to one name that is not UTF-8. Its `prefetch` buffers
without bound, and falls back to one request at a time whenever its reader catches up.
"""

import errno
import struct
from collections import deque
from collections.abc import Iterator
from itertools import count

from paramiko import Channel, Message, SFTPAttributes, SFTPError, sftp

# The most that OpenSSH sends in one reply. A server that sends less is asked for less.
_REQUEST_BYTES = 255 * 1024
# About 4 MB, twice what ssh keeps in flight. With 12 MB, large files stalled.
_REQUESTS_IN_FLIGHT = 16
_LONGEST_REPLY_BYTES = 2**24
_VERSION = 3
_ERRNO = {sftp.SFTP_NO_SUCH_FILE: errno.ENOENT, sftp.SFTP_PERMISSION_DENIED: errno.EACCES}


class SftpClient:
    """Trouble with a file is an OSError. With the connection, an EOFError or SFTPError."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._received = memoryview(b"")
        self._numbers = count(1)
        # By request, for those that are still wanted. None until the reply has come.
        self._replies: dict[int, tuple[int, Message] | None] = {}
        channel.invoke_subsystem("sftp")
        channel.sendall(struct.pack(">IBI", 5, sftp.CMD_INIT, _VERSION))
        if self._receive()[0] != sftp.CMD_VERSION:
            raise SFTPError("the host does not speak SFTP")

    def stat(self, path: str | bytes) -> SFTPAttributes:
        return _attributes(self.call(sftp.CMD_STAT, _string(path)))

    def real_path(self, path: str) -> str:
        names = self.call(sftp.CMD_REALPATH, _string(path))
        names.get_int()
        return names.get_text()

    def call(self, command: int, body: bytes) -> Message:
        if reply := self.reply(self.ask(command, body)):
            return reply
        raise SFTPError("the host's answer was empty")

    def ask(self, command: int, body: bytes) -> int:
        """Send a request and return its number."""
        request = next(self._numbers)
        self._replies[request] = None
        self.channel.sendall(struct.pack(">IBI", len(body) + 5, command, request) + body)
        return request

    def reply(self, request: int) -> Message | None:
        """Wait for a request's reply. None stands for the end of a file or a folder."""
        while not (reply := self._replies[request]):
            kind, message = self._receive()
            if (answered := message.get_int()) in self._replies:
                self._replies[answered] = kind, message
        self.forget(request)
        kind, message = reply
        if kind != sftp.CMD_STATUS:
            return message
        if (status := message.get_int()) == sftp.SFTP_EOF:
            return None
        raise OSError(_ERRNO.get(status, errno.EIO), message.get_binary().decode(errors="replace"))

    def forget(self, request: int) -> None:
        del self._replies[request]

    def close_handle(self, handle: bytes) -> None:
        """Closing is not waited for, which saves a small file one round trip in three."""
        if not self.channel.closed:
            self.forget(self.ask(sftp.CMD_CLOSE, handle))

    def _receive(self) -> tuple[int, Message]:
        size, kind = struct.unpack(">IB", self._read(5))
        if not 0 < size <= _LONGEST_REPLY_BYTES:
            raise SFTPError("the host's answer is not SFTP. Does its shell print as it starts?")
        return kind, Message(self._read(size - 1))

    def _read(self, size: int) -> bytes:
        """Empties the channel each time, since paramiko moves all that is left after every read."""
        pieces = []
        while size:
            self._received = self._received or memoryview(self.channel.recv(2**30))
            if not self._received:
                raise EOFError
            pieces.append(self._received[:size])
            self._received, size = self._received[size:], size - len(pieces[-1])
        return b"".join(pieces)


def list_folder(client: SftpClient, folder: str) -> Iterator[tuple[bytes, SFTPAttributes]]:
    handle = _string(client.call(sftp.CMD_OPENDIR, _string(folder)).get_binary())
    try:
        while names := client.reply(client.ask(sftp.CMD_READDIR, handle)):
            for _ in range(names.get_int()):
                name, _long_name = names.get_binary(), names.get_binary()
                yield name, _attributes(names)
    finally:
        client.close_handle(handle)


def read_file(client: SftpClient, path: str, offset: int, end: int) -> Iterator[bytes]:
    opened = client.call(sftp.CMD_OPEN, _string(path) + struct.pack(">II", sftp.SFTP_FLAG_READ, 0))
    handle = _string(opened.get_binary())
    reader = PipelinedReader(client, handle)
    try:
        yield from reader.blocks(offset, end)
    finally:
        reader.forget_requests()
        client.close_handle(handle)


class PipelinedReader:
    """Keeps many requests in flight, in bounded memory."""

    def __init__(self, client: SftpClient, handle: bytes) -> None:
        self._client, self._handle = client, handle
        self._in_flight: deque[tuple[int, int]] = deque()

    def blocks(self, offset: int, end: int) -> Iterator[bytes]:
        """The file's bytes in order. It ends early if the file has shrunk."""
        request_bytes, asked_up_to = _REQUEST_BYTES, offset
        while offset < end:
            while asked_up_to < end and len(self._in_flight) < _REQUESTS_IN_FLIGHT:
                size = min(request_bytes, end - asked_up_to)
                body = self._handle + struct.pack(">QI", asked_up_to, size)
                self._in_flight.append((self._client.ask(sftp.CMD_READ, body), size))
                asked_up_to += size
            request, size = self._in_flight.popleft()
            reply = self._client.reply(request)
            if not reply or not (block := reply.get_binary()):
                return
            yield block
            offset += len(block)
            if len(block) < size:
                self.forget_requests()
                request_bytes, asked_up_to = len(block), offset

    def forget_requests(self) -> None:
        while self._in_flight:
            self._client.forget(self._in_flight.pop()[0])


def _string(text: str | bytes) -> bytes:
    encoded = text if isinstance(text, bytes) else text.encode()
    return struct.pack(">I", len(encoded)) + encoded


def _attributes(message: Message) -> SFTPAttributes:
    found, flags = SFTPAttributes(), message.get_int()
    if flags & found.FLAG_SIZE:
        found.st_size = message.get_int64()
    if flags & found.FLAG_UIDGID:
        found.st_uid, found.st_gid = message.get_int(), message.get_int()
    if flags & found.FLAG_PERMISSIONS:
        found.st_mode = message.get_int()
    if flags & found.FLAG_AMTIME:
        found.st_atime, found.st_mtime = message.get_int(), message.get_int()
    for _ in range(2 * message.get_int() if flags & found.FLAG_EXTENDED else 0):
        message.get_binary()
    return found
