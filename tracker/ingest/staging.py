"""Reading files and copying them, outside any lock. Workers on other machines can do this."""

import logging
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

import duckdb

from tracker.errors import BadFileError, TrackerError
from tracker.ingest.files import FoundFile
from tracker.ingest.parts import Outline, Part
from tracker.progress import progress
from tracker.readers import Reading, SourceFile, all_readers
from tracker.store import kept
from tracker.store.durable import sha256_of

log = logging.getLogger(__name__)

# Each trace in flight holds its own buffers, so this bounds memory.
THREADS_AT_MOST = 4
BATCH_BYTES = 4 * 2**20
BATCH_FILES = 200


@dataclass(frozen=True)
class StagingArea:
    folder: Path
    settings: Mapping[str, Any]


@dataclass
class StagedFile:
    """A file as it was found. With no outlines and no failure, it is of no kind that we know."""

    file: FoundFile
    bytes: int = 0
    modified_ns: int = 0
    sha256: str | None = None
    failure: str | None = None
    outlines: list[Outline] = field(default_factory=list)
    # These two are absent when the file was as last seen, and so was not read.
    readings: list[Reading] | None = None
    copy: Path | None = None

    def parts(self) -> list[Part]:
        return [
            replace(self.as_kept_part(), index=index, outline=outline)
            for index, outline in enumerate(self.outlines)
        ]

    def as_kept_part(self) -> Part:
        return Part(self.file.path, 0, self.sha256 or "", self.bytes, self.modified_ns, None)


Batch: TypeAlias = list[StagedFile]
Stager: TypeAlias = Callable[[Sequence[Batch], StagingArea], list[StagedFile]]


def in_batches(files: Sequence[StagedFile]) -> list[Batch]:
    """Small files go together, since a task costs more than reading one."""
    batches: list[Batch] = []
    size = 0
    for file in files:
        if not batches or size + file.bytes > BATCH_BYTES or len(batches[-1]) == BATCH_FILES:
            batches.append([])
            size = 0
        batches[-1].append(file)
        size += file.bytes
    return batches


def stage_here(batches: Sequence[Batch], area: StagingArea) -> list[StagedFile]:
    all_readers()
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, THREADS_AT_MOST))
    try:
        staged = pool.map(lambda batch: stage_batch(batch, area), batches)
        files = (file for batch in staged for file in batch)
        return list(progress(files, "Reading files", sum(map(len, batches))))
    finally:
        pool.shutdown(cancel_futures=True)


def stage_batch(batch: Batch, area: StagingArea) -> list[StagedFile]:
    return [stage_file(file, area) for file in batch]


def stage_file(last_seen: StagedFile, area: StagingArea) -> StagedFile:
    """`last_seen` has a hash only if this path was read before."""
    file = last_seen.file
    try:
        before = file.location.stat()
        staged = StagedFile(file, before.st_size, before.st_mtime_ns)
        if last_seen.sha256 and last_seen.sha256 == sha256_of(file.location):
            return replace(last_seen, modified_ns=staged.modified_ns)
        if not _may_be_known(file, area):
            return staged
    except OSError as error:
        # With no time, it matches nothing at the next pass and is tried again.
        return StagedFile(file, failure=f"{error.strerror}. Check that you can read it.")

    copy = kept.make_copy(file.location, area.folder)
    staged.sha256, staged.bytes, staged.copy = copy.sha256, copy.bytes, copy.location
    try:
        read_into(staged, file.location, area)
        after = file.location.stat()
        is_steady = (after.st_size, after.st_ctime_ns) == (copy.bytes, before.st_ctime_ns)
    except FileNotFoundError:
        is_steady = False
    if not is_steady:
        # The rows must be those of the copy that is kept.
        read_kept(staged, copy.location, area)
    return staged


def read_kept(staged: StagedFile, copy: Path, area: StagingArea) -> None:
    restored = area.folder / uuid.uuid4().hex
    try:
        kept.restore(copy, staged.sha256 or "", restored)
        read_into(staged, restored, area)
    finally:
        restored.unlink(missing_ok=True)


def read_into(staged: StagedFile, location: Path, area: StagingArea) -> None:
    """A fault of the file's becomes its failure. The machine's, like a full disk, is raised."""
    staged.readings, staged.failure = [], None
    try:
        staged.readings = _read(_source(staged.file, location, area))
    except BadFileError as error:
        staged.failure = str(error)
    except Exception as error:
        if _is_damaged_archive(error):
            staged.failure = f"It cannot be decompressed ({error}). Copy it again from its source."
        elif isinstance(error, TrackerError | OSError | MemoryError | duckdb.IOException):
            raise
        else:
            log.debug("A reader failed on %s", staged.file.path, exc_info=True)
            staged.failure = (
                f"It is not laid out as its format should be ({type(error).__name__}: "
                f"{error!s:.200}). If the file is sound, please report this."
            )
    staged.outlines = list(map(Outline.of, staged.readings))


def _read(source: SourceFile) -> list[Reading]:
    for reader in all_readers():
        if reader.recognises(source) and (readings := reader.read(source)):
            for reading in readings:
                reading.format = reading.format or reader.format
            return readings
    return []


def _may_be_known(file: FoundFile, area: StagingArea) -> bool:
    """Hidden files are editors' and copiers' companions, or transfers in progress."""
    if file.location.name.startswith(".") and not file.named:
        return False
    source = _source(file, file.location, area)
    try:
        return bool(source.head) and any(reader.recognises(source) for reader in all_readers())
    except Exception as error:
        if isinstance(error, OSError) and not _is_damaged_archive(error):
            raise
        return True  # reading it will meet the same fault, and report it


def _is_damaged_archive(error: Exception) -> bool:
    # xopen picks its decompressors from those that are installed, so their classes are not known.
    from_codec = type(error).__name__ in {"IsalError", "LZMAError", "ZstdError", "error"}
    without_errno = isinstance(error, OSError) and error.errno is None
    return from_codec or without_errno or isinstance(error, EOFError)


def _source(file: FoundFile, location: Path, area: StagingArea) -> SourceFile:
    return SourceFile(PurePosixPath(file.path), location, area.folder, area.settings)
