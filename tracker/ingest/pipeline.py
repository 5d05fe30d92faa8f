"""`tracker ingest`: survey the files, stage those that need reading, and commit."""

import contextlib
from dataclasses import dataclass, field

from tracker.ingest import history
from tracker.ingest.commit import Commit
from tracker.ingest.files import FoundFile
from tracker.ingest.options import IngestOptions
from tracker.ingest.staging import Batch, StagedFile, Stager, StagingArea, in_batches, stage_here
from tracker.ingest.summary import IngestSummary
from tracker.ingest.workbench import Workbench
from tracker.records import Row
from tracker.store import Store


@dataclass
class Survey:
    """Which files need reading."""

    batches: list[Batch]
    unchanged: list[StagedFile]
    remembered: dict[str, Row] = field(default_factory=dict)


def ingest(
    store: Store,
    files: list[FoundFile],
    options: IngestOptions,
    *,
    scheduled: bool = False,
    stage: Stager = stage_here,
) -> IngestSummary:
    """A scheduled pass trusts a file's size and time, and leaves deleted runs deleted."""
    with store.staging() as folder:
        area = StagingArea(folder, store.settings())
        found = survey(store, files, options, scheduled=scheduled)
        staged = stage(found.batches, area)
        return finish(store, found, staged, area, options, scheduled=scheduled)


def survey(
    store: Store, files: list[FoundFile], options: IngestOptions, *, scheduled: bool = False
) -> Survey:
    seen = history.last_seen(store, options.experiment, files)
    to_read, unchanged = [], []
    for file in files:
        now = StagedFile(file)
        with contextlib.suppress(OSError):  # staging reports it
            status = file.location.stat()
            now = StagedFile(file, status.st_size, status.st_mtime_ns)
        before = seen.get(file.path)
        if before is None or before.bytes != now.bytes:
            to_read.append(now)
        elif scheduled and before.modified_ns == now.modified_ns != 0:
            unchanged.append(before)
        else:
            to_read.append(before)
    remembered = {path: history.seen_row(file) for path, file in seen.items()}
    return Survey(in_batches(to_read), unchanged, remembered)


def finish(
    store: Store,
    found: Survey,
    staged: list[StagedFile],
    area: StagingArea,
    options: IngestOptions,
    *,
    scheduled: bool = False,
) -> IngestSummary:
    files = found.unchanged + staged
    news = [
        file for file in staged if history.seen_row(file) != found.remembered.get(file.file.path)
    ]
    with store.deciding():
        commit = Commit(Workbench(store, area, files), options, files)
        return commit.run(news, scheduled=scheduled)
