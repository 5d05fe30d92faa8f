"""A file's part in a run, and as much of its reading as grouping needs."""

from __future__ import annotations

import json
import posixpath
from dataclasses import dataclass, field
from typing import Any

from tracker.readers.reading import Clock, Reading, Role
from tracker.records import Row


@dataclass(frozen=True)
class Outline:
    role: Role
    format: str
    job: str | None = None
    levels_up: int = 0
    name: str | None = None
    rank: int | None = None
    world_size: int | None = None
    clock: Clock = "relative"
    first_ns: int | None = None
    last_ns: int | None = None

    @classmethod
    def of(cls, reading: Reading) -> Outline:
        return cls(**{name: getattr(reading, name) for name in cls.__dataclass_fields__})

    @property
    def is_dated(self) -> bool:
        return self.clock == "utc" and self.first_ns is not None


@dataclass(eq=False)
class Part:
    path: str
    # Which of the file's readings this is.
    index: int
    sha256: str
    bytes: int
    modified_ns: int
    # None for a file that is only kept.
    outline: Outline | None
    # Its path within the run, where that is not worked out from the run's other files.
    name: str | None = None
    run_id: str | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_source(cls, row: Row) -> Part:
        outline = json.loads(row["outline"] or "null")
        return cls(
            row["path"],
            row["part"],
            row["sha256"],
            row["bytes"],
            row["modified_ns"],
            outline and Outline(**outline),
            row["name"],
            row["run_id"],
            json.loads(row["options"] or "{}"),
        )

    @property
    def about(self) -> Outline:
        assert self.outline, "only files that a reader knows are grouped"
        return self.outline

    @property
    def role(self) -> Role | None:
        return self.outline.role if self.outline else None

    @property
    def file_name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def folder(self) -> str:
        """The folder of the job that the file belongs to."""
        folder = posixpath.dirname(self.path)
        for _ in range(self.outline.levels_up if self.outline else 0):
            folder = posixpath.dirname(folder)
        return folder

    @property
    def place(self) -> tuple[str, int]:
        return self.path, self.index

    @property
    def content(self) -> tuple[str, str, int]:
        """Equal for files of the same name and bytes, wherever they lie."""
        return self.file_name, self.sha256, self.index


def fingerprint(parts: list[Part]) -> frozenset[tuple[str, str, int]]:
    return frozenset(part.content for part in parts)
