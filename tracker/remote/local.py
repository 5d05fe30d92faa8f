"""This machine, behind the same interface as one that is reached over SSH."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tracker.remote.machine import Entry, Machine, sha256_of


class LocalMachine(Machine):
    def __init__(self) -> None:
        self.name = socket.gethostname()

    @property
    def address(self) -> str:
        return "127.0.0.1"

    @property
    def home(self) -> str:
        return str(Path.home())

    def run(self, script: str) -> str:
        # In a session of its own, Ctrl-C cannot cut it short.
        done = subprocess.run(
            ["sh"],
            input=os.fsencode(f"{{\n{script}\n}} </dev/null\n"),
            capture_output=True,
            start_new_session=True,
        )
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace").strip())
        return done.stdout.decode(errors="replace")

    def entry(self, path: str) -> Entry | None:
        try:
            found = Path(path).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return Entry(path, found.st_mode, found.st_size, found.st_mtime_ns, Path(path).is_symlink())

    def entries(self, folder: str) -> Iterator[Entry]:
        for path in Path(folder).iterdir():
            with suppress(OSError):  # a link that leads nowhere
                if entry := self.entry(str(path)):
                    yield entry

    def read(self, file: Entry, offset: int = 0) -> Iterator[bytes]:
        with Path(file.path).open("rb") as opened:
            opened.seek(offset)
            while block := opened.read(min(2**20, file.bytes - opened.tell())):
                yield block

    def sha256(self, paths: list[str], first_bytes: int | None = None) -> list[str | None]:
        return [_sha256_if_readable(Path(path), first_bytes) for path in paths]

    def close(self) -> None:
        """There is no connection to close."""


def _sha256_if_readable(path: Path, first_bytes: int | None) -> str | None:
    try:
        return sha256_of(path, first_bytes)
    except OSError:
        return None
