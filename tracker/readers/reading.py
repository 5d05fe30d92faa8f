"""What a reader is, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from tracker.readers.source import SourceFile
from tracker.records import BulkFile, Facts, Rows

# How a file takes part in a run:
#   trace     one rank of a job, or several
#   log       a run by itself, unless `job` ties it to other logs in its folder
#   monitor   joins its folder's only run; else the folder's monitors are one run
#   context   adds facts to the runs of its folder, and is no run by itself
#   schedule  a run by itself, which nothing joins
Role: TypeAlias = Literal["trace", "log", "monitor", "context", "schedule"]

# What a reading's times count from:
#   utc       1970, in UTC
#   local     1970, on a wall clock whose zone the file does not give
#   boot      the host's start
#   relative  nothing that other files share; also a file with no times
Clock: TypeAlias = Literal["utc", "local", "boot", "relative"]


@dataclass
class Reading:
    """What one file says about one run."""

    role: Role
    # Files of one folder and role that share this are one job. A context joins only its job.
    job: str | None = None
    # The job's folder lies this many levels above the file's, as with checkpoint-500/. A log that
    # points up without a job joins the job there that is named like its format, if it is alone.
    levels_up: int = 0
    # The run's name, where the file's or the folder's would not do.
    name: str | None = None
    # The experiment that the file names. It holds unless the command names one.
    experiment: str | None = None
    # In place of the reader's format, for a reader that knows several.
    format: str | None = None
    rank: int | None = None
    world_size: int | None = None
    clock: Clock = "relative"
    # The first and last moment that the file covers, in nanoseconds on its clock.
    first_ns: int | None = None
    last_ns: int | None = None
    # Where a run's files differ on a fact, or each has epochs, phases or steps, the higher wins.
    authority: int = 0
    facts: Facts = field(default_factory=Facts)
    tables: dict[str, Rows] = field(default_factory=dict)
    bulk: list[BulkFile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Reader:
    """An input format. A module under `readers/` offers one by naming it `READER`."""

    format: str
    # Judges by `source.head` or `source.head_text`, so that large unrelated files cost nothing.
    recognises: Callable[[SourceFile], bool]
    # One reading for each run in the file. With none, the next reader that recognises it is asked.
    read: Callable[[SourceFile], list[Reading]]
    # Higher is asked first. Readers that accept a wide range of files go below zero.
    priority: int = 0
