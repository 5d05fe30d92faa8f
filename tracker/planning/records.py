"""A timed schedule as a run that the store can save."""

import time
from pathlib import Path

from tracker.bulk import write_bulk
from tracker.records import Facts, Maker, RunRecord
from tracker.scheduling.outcome import Outcome, span_rows


def run_record(
    outcome: Outcome, made_by: Maker, plan_id: str, stated: Facts, scratch: Path
) -> RunRecord:
    spec = outcome.problem.spec
    record = RunRecord(spec.name, outcome.strategy, made_by, spec=spec.document())
    record.found, record.stated = outcome.facts(), stated
    record.found.started_at = time.time_ns()
    for table, rows in outcome.tables(plan_id).items():
        record.add(table, rows)
    spans = write_bulk("spans", span_rows(outcome.timeline), scratch)
    spans.offset_ns = record.found.started_at
    record.bulk.append(spans)
    return record
