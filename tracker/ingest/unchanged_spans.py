"""A run whose log grows keeps its stored spans and their sums, if the spans have not changed."""

import json
from collections.abc import Sequence

from tracker.ingest.matching import digest
from tracker.ingest.run_files import RunFile
from tracker.records import RunRecord, SpanSums, as_dicts
from tracker.store import Store

# The parameters that summing spans depends on.
_PARAMS = ("pp_size", "vp_size", "world_size")


def span_sums(store: Store, record: RunRecord, files: Sequence[RunFile], edition: str) -> SpanSums:
    """The stored sums if they were made of the same inputs, else empty ones with the new key."""
    if (key := _key(record, files, edition)) and store.exists():
        query = (
            "select ranks, duration_s, warnings from store.span_sums where run_id = ? and key = ?"
        )
        for ranks, duration_s, warnings in store.table(query, [record.run_id, key]).rows:
            return SpanSums(key, ranks, duration_s, json.loads(warnings), is_stored=True)
    return SpanSums(key)


def _key(record: RunRecord, files: Sequence[RunFile], edition: str) -> str | None:
    """None where a file gives spans that may change as it grows, with no key to tell."""
    readings = {file: file.reading for file in files if file.reading}
    others = [each for each in readings.values() if each.role != "trace"]
    spans = [
        (file.path, file.index, each.spans_key or file.copy.pieces)
        for file, each in readings.items()
        if each.knows_its_spans
    ]
    unknown = (each for each in others if not each.knows_its_spans)
    if not spans or any(bulk.table == "spans" for each in unknown for bulk in each.bulk):
        return None
    # A later attempt abandons a script's spans from its first step on.
    has_script = any(each.spans_key for each in others)
    starts = [file.about.first_step for file in readings if has_script and file.role == "log"]
    told = [record.found, record.stated, *(each.facts for each in others)]
    settings = {repr((n, facts.params[n])) for facts in told for n in _PARAMS if n in facts.params}
    ranks = [row for each in others for row in as_dicts(each.tables.get("ranks", []))]
    return digest(edition, repr((spans, starts, sorted(settings), ranks)))
