"""Compressed copies of source files, named by the SHA-256 of their original bytes."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import zstandard

from tracker.errors import TrackerError
from tracker.store.connections import Connection, fetch_column
from tracker.store.durable import move_into_place
from tracker.store.layout import Layout

CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Copy:
    location: Path
    sha256: str
    bytes: int


def make_copy(original: Path, scratch: Path) -> Copy:
    """Hash and compress in one pass, so that the two agree even if the file is changing."""
    location, digest = scratch / f"{uuid.uuid4().hex}.zst", hashlib.sha256()
    compressor = zstandard.ZstdCompressor(level=1)
    with original.open("rb") as source, zstandard.open(location, "wb", compressor) as packed:
        while chunk := source.read(CHUNK_BYTES):
            digest.update(chunk)
            packed.write(chunk)
        return Copy(location, digest.hexdigest(), source.tell())


def restore(copy: Path, sha256: str, target: Path | None = None) -> None:
    """Write the original bytes to `target`, or with none only verify them."""
    digest = hashlib.sha256()
    try:
        with zstandard.open(copy, "rb") as packed, (target or Path(os.devnull)).open("wb") as file:
            while chunk := packed.read(CHUNK_BYTES):
                digest.update(chunk)
                file.write(chunk)
    except (FileNotFoundError, zstandard.ZstdError):
        pass
    if digest.hexdigest() != sha256:
        raise TrackerError(f"The kept copy {copy} is missing or damaged. Restore it from a backup.")


def adopt(layout: Layout, staged: Mapping[str, Path]) -> None:
    """Move staged copies, by SHA-256, into the warehouse. The write lock must be held."""
    move_into_place((copy, layout.kept_copy(sha256)) for sha256, copy in staged.items())


def hashes_of(connection: Connection, run_ids: list[str]) -> list[str]:
    query = "select distinct sha256 from store.sources where run_id = any(?) and sha256 is not null"
    return fetch_column(connection, query, [run_ids])


def copies_of(connection: Connection, layout: Layout) -> set[Path]:
    query = "select distinct sha256 from store.sources where sha256 is not null"
    return {layout.kept_copy(sha256) for (sha256,) in connection.execute(query).fetchall()}


def unreferenced(
    layout: Layout, connection: Connection, hashes: Iterable[str | None]
) -> list[Path]:
    """The copies of these hashes that no source refers to any longer."""
    query = "select unnest(?::varchar[]) except select sha256 from store.sources"
    unused = connection.execute(query, [list(filter(None, hashes))]).fetchall()
    return [layout.kept_copy(sha256) for (sha256,) in unused]
