"""What collection and sweeps need of a machine, be it this one or one behind SSH."""

import hashlib
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Entry:
    """A file or folder. A link has its target's mode, size and time."""

    path: str
    mode: int
    bytes: int
    # SFTP gives whole seconds.
    modified_ns: int
    is_link: bool = False


class Machine(ABC):
    """Paths are absolute. Trouble with one file is an OSError; with the machine, a HostError."""

    name: str

    @property
    @abstractmethod
    def address(self) -> str:
        """Where its peers should be able to reach it."""

    @property
    @abstractmethod
    def home(self) -> str: ...

    @abstractmethod
    def run(self, script: str) -> str:
        """Runs a POSIX shell script and returns its output. If it fails, that is an OSError."""

    @abstractmethod
    def entry(self, path: str) -> Entry | None:
        """None if there is no such file or folder."""

    @abstractmethod
    def entries(self, folder: str) -> Iterator[Entry]: ...

    @abstractmethod
    def read(self, file: Entry, offset: int = 0) -> Iterator[bytes]:
        """The file from `offset` up to the size that it was listed with."""

    @abstractmethod
    def sha256(self, paths: list[str], first_bytes: int | None = None) -> list[str | None]:
        """Checksums worked out on the machine itself. None where that is not possible."""

    @abstractmethod
    def close(self) -> None:
        """Lets go of any connection. The next use makes a new one."""

    def absolute(self, path: str, start: str | None = None) -> str:
        """A path as the user wrote it: absolute, under `~`, or relative to `start` or home."""
        if path == "~" or path.startswith("~/"):
            path = self.home + path[1:]
        elif not path.startswith("/"):
            path = posixpath.join(start or self.home, path)
        return "/" + posixpath.normpath(path).lstrip("/")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def sha256_of(path: Path, first_bytes: int | None = None) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        left = path.stat().st_size if first_bytes is None else first_bytes
        while block := file.read(min(left, 2**20)):
            digest.update(block)
            left -= len(block)
    return digest.hexdigest()
