"""A machine behind SSH. It connects on first use, and again after a connection breaks."""

import posixpath
import re
import shlex
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

import paramiko

from tracker.remote.config import SshConfig
from tracker.remote.errors import UnreachableError
from tracker.remote.login import log_in
from tracker.remote.machine import Entry, Machine
from tracker.remote.sftp import SftpClient, list_folder, read_file

# A host that is silent for this long while we wait for it counts as gone.
_SILENCE_S = 60
# Whatever the user's shell prints as it starts comes before this line.
_OUTPUT_STARTS = "--- tracker ---"

# Hashing a large file takes long, so empty lines show that the host is still there.
_SHA256_FUNCTION = """
digest() { if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi; }
(while sleep 10 >/dev/null 2>&1 && echo; do :; done) &
trap "kill $!" EXIT
"""


class SshMachine(Machine):
    def __init__(self, name: str, config: SshConfig) -> None:
        self.name = name
        self._config = config
        self._cleanup = ExitStack()
        self._transport: paramiko.Transport | None = None
        self._sftp_client: SftpClient | None = None

    @property
    def address(self) -> str:
        return self._config.target(self.name).hostname

    @cached_property
    def home(self) -> str:
        with suppress(OSError):  # the account may be allowed nothing but SFTP
            return self.run('cd && printf %s "$PWD"')
        with self._sftp() as sftp:
            return sftp.real_path(".")

    def run(self, script: str) -> str:
        # The script travels on standard input, so the user's login shell never parses it.
        whole = f"{{\necho '{_OUTPUT_STARTS}'\n{script}\n}} </dev/null\n"
        with self._connection() as transport, transport.open_session(timeout=_SILENCE_S) as channel:
            channel.settimeout(_SILENCE_S)
            channel.exec_command("sh")
            with suppress(OSError):  # a refusal shows in the status
                channel.sendall(whole.encode())
                channel.shutdown_write()
            output = channel.makefile("rb").read().decode(errors="replace")
            complaint = channel.makefile_stderr("rb").read().decode(errors="replace").strip()
            status = channel.recv_exit_status()
            if status == -1:
                raise EOFError
        _, started, output = output.partition(_OUTPUT_STARTS + "\n")
        if status or not started:
            raise OSError(complaint or "the account cannot run shell commands")
        return output

    def entry(self, path: str) -> Entry | None:
        with self._sftp() as sftp:
            try:
                return _entry(path, sftp.stat(path))
            except FileNotFoundError:
                return None

    def entries(self, folder: str) -> Iterator[Entry]:
        with self._sftp() as sftp:
            for name, attributes in list(list_folder(sftp, folder)):
                # The server chooses these names, so none may lead out of the folder.
                if name in (b"", b".", b"..") or b"/" in name or b"\0" in name:
                    continue
                raw_path = posixpath.join(folder.encode(), name)
                path = raw_path.decode(errors="surrogateescape")
                if not stat.S_ISLNK(attributes.st_mode or 0):
                    yield _entry(path, attributes)
                    continue
                with suppress(FileNotFoundError, PermissionError):
                    yield _entry(path, sftp.stat(raw_path), is_link=True)

    def read(self, file: Entry, offset: int = 0) -> Iterator[bytes]:
        with self._sftp() as sftp:
            yield from read_file(sftp, file.path, offset, file.bytes)

    def sha256(self, paths: list[str], first_bytes: int | None = None) -> list[str | None]:
        if not paths:
            return []
        reader = "digest" if first_bytes is None else f"head -c {first_bytes} | digest"
        loop = f'for f in {shlex.join(paths)}; do {{ {reader}; }} 2>&- <"$f" || echo none; done'
        try:
            lines = [line for line in self.run(_SHA256_FUNCTION + loop).splitlines() if line]
        except OSError:
            return [None] * len(paths)
        return [line[:64] if re.match("[0-9a-f]{64}", line) else None for line in lines]

    def close(self) -> None:
        self._transport = self._sftp_client = None
        self._cleanup.close()

    @contextmanager
    def _connection(self) -> Iterator[paramiko.Transport]:
        """Tells a broken connection, in its many guises, from trouble with one file."""
        if self._transport is None or not self._transport.is_active():
            self.close()
            with ExitStack() as cleanup:
                self._transport = log_in(self.name, self._config, cleanup)
                self._cleanup = cleanup.pop_all()
        transport = self._transport
        try:
            yield transport
        except (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError) as error:
            about_a_file = isinstance(error, OSError) and not isinstance(
                error, TimeoutError | ConnectionError
            )
            if about_a_file and transport.is_active() and not self._sftp_was_closed():
                raise
            self.close()
            cause = str(error).strip(" .:") or "no answer"
            raise UnreachableError(
                self.name, f"the connection broke ({cause}). Try again when ssh reaches it."
            ) from None

    def _sftp_was_closed(self) -> bool:
        return self._sftp_client is not None and self._sftp_client.channel.closed

    @contextmanager
    def _sftp(self) -> Iterator[SftpClient]:
        with self._connection() as transport:
            if self._sftp_client is None:
                channel = transport.open_session(timeout=_SILENCE_S)
                channel.settimeout(_SILENCE_S)
                self._sftp_client = SftpClient(channel)
            yield self._sftp_client


def _entry(path: str, attributes: paramiko.SFTPAttributes, is_link: bool = False) -> Entry:
    modified_ns = int(attributes.st_mtime or 0) * 10**9
    return Entry(path, attributes.st_mode or 0, attributes.st_size or 0, modified_ns, is_link)
