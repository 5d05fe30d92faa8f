"""What a run and its files are called."""

import posixpath
import re

from tracker.ingest.parts import Part

_ENDINGS = re.compile(
    r"(\.pt)?(\.trace)?(\.(jsonl?|ndjson|txt|log|out|err|[ct]sv|pfw))?(\.(gz|zst|bz2|xz))?$",
    re.IGNORECASE,
)


def run_name(parts: list[Part]) -> str:
    """The name that a reader chose, else the only file's, else the folder's."""
    files = [part for part in parts if part.role != "context"] or parts
    chosen = next((part.about.name for part in files if part.about.name), None)
    if chosen and all(part.role != "monitor" for part in files):
        return chosen
    if len(files) == 1 and not (files[0].role == "log" and files[0].about.job):
        return stem(files[0].file_name)
    return posixpath.basename(common_folder([part.folder for part in files])) or "run"


def told_apart(name: str, folders: list[str]) -> list[str]:
    """Names for runs that would share one, after the folders in which their paths part."""
    paths = [[step for step in folder.split("/") if step != name] for folder in folders]
    for depth in range(1, max(map(len, paths))):
        steps = ["".join(path[-depth:][:1]) for path in paths]
        if len(set(steps)) == len(steps):
            return [f"{step}-{name}" for step in steps]
    return [name] * len(folders)


def stem(file_name: str) -> str:
    return _ENDINGS.sub("", file_name, count=1) or file_name


def names_within_run(parts: list[Part]) -> dict[str, str]:
    """Each file's path below the folder that all of them share."""
    shared = common_folder([posixpath.dirname(part.path) for part in parts])
    return {part.path: part.path.removeprefix(shared).lstrip("/") for part in parts}


def common_folder(folders: list[str]) -> str:
    # The added slash lets local paths compare with `host:/path`.
    shared = posixpath.commonpath([f"/{folder}" for folder in folders])
    return shared if folders[0].startswith("/") else shared[1:]
