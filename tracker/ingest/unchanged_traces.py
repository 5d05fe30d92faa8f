"""A run whose log grows keeps the spans and sums of its traces, if those have not changed."""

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
    key = _key(record, files, edition)
    if key and any(file.run_id == record.run_id for file in files):
        query = (
            "select ranks, duration_s, warnings from store.span_sums where run_id = ? and key = ?"
        )
        for ranks, duration_s, warnings in store.table(query, [record.run_id, key]).rows:
            return SpanSums(key, ranks, duration_s, json.loads(warnings), is_stored=True)
    return SpanSums(key)


def _key(record: RunRecord, files: Sequence[RunFile], edition: str) -> str | None:
    """None where a script or a schedule gives spans too, which change as the run does."""
    traces = [(file.path, file.copy.pieces, file.index) for file in files if file.role == "trace"]
    others = [file.reading for file in files if file.reading and file.role != "trace"]
    if not traces or any(bulk.table == "spans" for each in others for bulk in each.bulk):
        return None
    told = [record.found, record.stated, *(each.facts for each in others)]
    settings = {repr((n, facts.params[n])) for facts in told for n in _PARAMS if n in facts.params}
    ranks = [row for each in others for row in as_dicts(each.tables.get("ranks", []))]
    return digest(edition, repr(traces), repr(sorted(settings)), repr(ranks))
