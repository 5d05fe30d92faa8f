"""The `pipelines` row of a measured run, from the passes of one of its steps."""

from importlib.resources import files

import duckdb

from tracker.records import Row, RunRecord
from tracker.scheduling.calibration.layout import NotAPipelineError, recognise
from tracker.scheduling.calibration.passes import step_of
from tracker.store.connections import fetch_rows


def summarise_pipeline(connection: duckdb.DuckDBPyConnection, record: RunRecord) -> None:
    """Add what the run's passes show of its pipeline to `record`."""
    if record.facts.origin != "simulated":
        query = (files("tracker") / "sql" / "summaries" / "passes.sql").read_text(encoding="utf-8")
        record.add("pipelines", pipeline_rows(fetch_rows(connection, query)))


def pipeline_rows(spans: list[Row]) -> list[Row]:
    """A run that keeps to no known order has none, since it tests no prediction."""
    stage_of = {span["rank"]: span["stage"] for span in spans if span["stage"] is not None}
    try:
        layout = recognise(step_of(spans), stage_of)
    except NotAPipelineError:
        return []
    row = {
        "placement": layout.placement,
        "strategy": layout.order,
        "chunks": layout.chunks,
        "microbatches": layout.microbatches,
        "accumulation_steps": layout.accumulation_steps,
    }
    return [row] if layout.is_exact else []
