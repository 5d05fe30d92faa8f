"""The whole warehouse on one page, for a report that names no run."""

from tracker.reports.findings import findings
from tracker.store.connections import Connection, fetch_rows
from tracker.store.refs import full_name
from tracker.web.blocks import Cell, Grid, Page, Section, joined, left_out
from tracker.web.cells import GUESSED_START, grid
from tracker.web.pages.experiments import experiments_page

LATEST_RUNS = 25
RUNS_WITH_FINDINGS = 8


def overview_page(connection: Connection) -> Page:
    (experiments,) = experiments_page(connection).sections
    sections = [Section("Experiments", experiments.blocks)]
    query = "select *, count(*) over () as total from runs order by added_at desc, run limit ?"
    if latest := fetch_rows(connection, query, [LATEST_RUNS]):
        columns = "run experiment origin status started_at duration_s ranks instance_type cost_usd"
        note = joined(
            left_out(len(latest), latest[0]["total"], "runs", "the latest"),
            GUESSED_START * any(run["started_at_source"] == "file time" for run in latest),
        )
        sections.append(Section("The latest runs", [grid(latest, columns)], note))
    query = """select *, count(*) over () as total from runs where origin = 'measured'
        order by added_at desc, run limit ?"""
    measured = fetch_rows(connection, query, [RUNS_WITH_FINDINGS])
    rows = [
        [Cell(full_name(run)), Cell(" ".join(sentences))]
        for run in measured
        if (sentences := findings(connection, run["run_id"]))
    ]
    if rows:
        note = left_out(len(measured), measured[0]["total"], "measured runs", "the latest")
        sections.append(Section("The latest findings", [Grid(["Run", "Findings"], rows)], note))
    return Page("Overview", sections)
