"""Turn a trace's list of events into span files, a stretch at a time."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import duckdb

from tracker.errors import BadFileError
from tracker.readers.source import SourceFile, too_deep
from tracker.readers.traces import event_sql
from tracker.readers.traces.engine import write_parquet
from tracker.readers.traces.pieces import Envelope, Piece, SplitTrace
from tracker.readers.traces.repair import repair

STRETCHES_AT_ONCE = 2
# From this size, a job's few files repay the loading of the scanner and Arrow.
LARGE_BYTES = 16 * 2**20
USUAL_COMPRESSION = 10

# A span file, and how many of its stretch's events were `mended` and `lost`.
Result: TypeAlias = tuple[Path, Counter[str]]


class Converted(NamedTuple):
    paths: list[Path]
    faults: Counter[str]
    envelope: Envelope


class _UnsoundTemplateError(Exception):
    """Only the events' own text can be repaired, and a scan does not keep it."""


def converted(source: SourceFile, expressions: Mapping[str, str]) -> Converted:
    size = source.location.stat().st_size * (USUAL_COMPRESSION if source.is_compressed else 1)
    if size >= LARGE_BYTES:
        with suppress(_UnsoundTemplateError):
            return _by_templates(source, size, expressions)
    split = SplitTrace(source)
    return _by_pieces(split, split.from_first_event(), expressions, [])


def _by_templates(source: SourceFile, size: int, expressions: Mapping[str, str]) -> Converted:
    from tracker.readers.traces import _scan, _templates

    def convert(scan: _scan.Scan) -> Result:
        if path := _templates.convert(scan, source.scratch, expressions):
            return path, Counter()
        raise _UnsoundTemplateError

    split = SplitTrace(source)
    blocks = split.from_first_event()
    scanner = _scan.Scanner(blocks)
    if size <= _scan.SCAN_BYTES:  # a new thread would have nothing to overlap, and a heap to fill
        results = list(map(convert, scanner))
    else:
        results = list(_results((partial(convert, scan) for scan in scanner), waiting=0))
    return _by_pieces(split, itertools.chain([scanner.rest], blocks), expressions, results)


def _by_pieces(
    split: SplitTrace, blocks: Iterator[bytes], expressions: Mapping[str, str], done: list[Result]
) -> Converted:
    pieces = (piece for piece in split.pieces(blocks) if not (done and piece.is_empty))
    tasks = (partial(_convert_piece, piece, expressions) for piece in pieces)
    paths, faults = zip(*done, *_results(tasks, waiting=1), strict=True)
    return Converted(list(paths), sum(faults, Counter()), split.envelope)


def _results(tasks: Iterator[Callable[[], Result]], waiting: int) -> Iterator[Result]:
    """Only so many tasks wait for a thread, since each holds a stretch of the trace."""
    with ThreadPoolExecutor(STRETCHES_AT_ONCE) as pool:
        pending: deque[Future[Result]] = deque()
        # No name holds a future: a failed one would keep its stretch alive through a cycle.
        for task in tasks:
            pending.append(pool.submit(task))
            if len(pending) == STRETCHES_AT_ONCE + waiting:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _convert_piece(piece: Piece, expressions: Mapping[str, str]) -> Result:
    def to_parquet(readable: Piece) -> Path:
        return write_parquet(event_sql.spans_of_piece(readable, expressions), piece.path.parent)

    try:
        if not piece.is_tail:
            try:
                return to_parquet(piece), Counter()
            except duckdb.InvalidInputException as error:
                if event_sql.TOO_DEEP in str(error):
                    raise
        faults = repair(piece)
        return to_parquet(replace(piece, has_commas=True)), faults
    except duckdb.InvalidInputException as error:
        if event_sql.TOO_DEEP in str(error):
            raise too_deep() from None
        cause = "an event is over 16 MiB" if "maximum_object_size" in str(error) else "bad JSON"
        raise BadFileError(f"Its events cannot be read: {cause}. Record it again.") from error
    finally:
        piece.path.unlink()
