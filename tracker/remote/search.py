"""Finds the files that a path, folder or glob names on a machine."""

import glob
import posixpath
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase

from tracker.remote.machine import Entry, Machine


class Search:
    """What cannot be read is noted in `problems`, and the search goes on."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.problems: list[str] = []

    def files(self, pattern: str) -> list[Entry]:
        found = {file.path: file for match in self.matches(pattern) for file in self.within(match)}
        return list(found.values())

    def matches(self, pattern: str) -> list[Entry]:
        """The files and folders that an absolute pattern names. One with that very name wins."""
        if literal := self._entry(pattern):
            return [literal]
        return list(self._expand("/", pattern.strip("/").split("/")))

    def within(self, match: Entry) -> Iterator[Entry]:
        """A file itself, or all files below a folder. Links to folders could lead in circles."""
        if stat.S_ISREG(match.mode) and self._is_utf8(match.path):
            yield match
        elif stat.S_ISDIR(match.mode):
            for entry in self._entries(match.path):
                if not (entry.is_link and stat.S_ISDIR(entry.mode)):
                    yield from self.within(entry)

    def _expand(self, folder: str, parts: list[str]) -> Iterator[Entry]:
        # Plain parts need no listing, which the folders above the user's may not allow.
        while len(parts) > 1 and not glob.has_magic(parts[0]):
            folder, parts = posixpath.join(folder, parts[0]), parts[1:]
        part, rest = parts[0], parts[1:]
        if part == "**" and rest:
            yield from self._expand(folder, rest)
        for entry in self._entries(folder):
            name = posixpath.basename(entry.path)
            hidden = name.startswith(".") and not part.startswith(".")
            if hidden or not (name == part or fnmatchcase(name, part)):
                continue
            if not rest:
                yield entry
            elif stat.S_ISDIR(entry.mode) and part != "**":
                yield from self._expand(entry.path, rest)
            elif stat.S_ISDIR(entry.mode) and not entry.is_link:
                yield from self._expand(entry.path, parts)

    def _entry(self, path: str) -> Entry | None:
        try:
            return self._machine.entry(path)
        except OSError as error:
            self._note(path, error)
            return None

    def _entries(self, folder: str) -> list[Entry]:
        if not self._is_utf8(folder):
            return []
        try:
            return sorted(self._machine.entries(folder), key=lambda entry: entry.path)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            self._note(folder, error)
            return []

    def _is_utf8(self, path: str) -> bool:
        shown = path.encode(errors="backslashreplace").decode()
        if shown != path:
            self._note(shown, OSError("its name is not UTF-8. Rename it"))
        return shown == path

    def _note(self, path: str, error: OSError) -> None:
        self.problems.append(describe_failure(self._machine, path, error))


def describe_failure(machine: Machine, path: str, error: OSError) -> str:
    return f"{machine.name}:{path} could not be copied: {error.strerror or error}."
