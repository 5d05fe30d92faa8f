"""Finding the files that a command names."""

import glob
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tracker.errors import UsageError
from tracker.store.layout import is_warehouse


@dataclass(frozen=True)
class FoundFile:
    # As `sources` shows it: an absolute path, after `host:` for a file from another machine.
    path: str
    location: Path
    # A file that the user named must be readable. One met in a folder may be anything.
    named: bool = False


def find_files(paths: Iterable[str | Path]) -> list[FoundFile]:
    found: dict[str, FoundFile] = {}
    for given in paths:
        path = Path(given).expanduser()
        if path.is_file():
            location = path.parent.resolve() / path.name
            found[shown(location)] = FoundFile(shown(location), location, named=True)
            continue
        for match in _matches(path):
            for location in _walk(match.resolve(), set()):
                found.setdefault(shown(location), FoundFile(shown(location), location))
    return list(found.values())


def shown(path: Path) -> str:
    """The path as text, even where its bytes are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _matches(path: Path) -> list[Path]:
    if path.is_dir():
        return [path]
    if path.exists():
        raise UsageError(f"{path} is not a regular file. Save its contents to one, and name that.")
    if matches := sorted(glob.glob(str(path), recursive=True)):  # noqa: PTH207
        return list(map(Path, matches))
    raise UsageError(f"There is no file or folder {path}. Check the path.")


def _walk(path: Path, visited: set[Path]) -> Iterator[Path]:
    """Leaves out hidden folders and warehouses, and follows each link to a folder once."""
    if not path.is_dir():
        if path.is_file():
            yield path
        return
    if path.resolve() in visited or is_warehouse(path):
        return
    visited.add(path.resolve())
    try:
        children = sorted(path.iterdir())
    except OSError:
        yield path  # staging reports why it cannot be read
        return
    for child in children:
        if not (child.name.startswith(".") and child.is_dir()):
            yield from _walk(child, visited)
