"""The whole warehouse on one page, for a report that names no run."""

from tracker.reports.findings import findings
from tracker.store.connections import Connection, fetch_rows
from tracker.store.refs import full_name
from tracker.web.blocks import Cell, Grid, Page, Section
from tracker.web.cells import grid
from tracker.web.pages.experiments import experiments_page

LATEST_RUNS = 25
RUNS_WITH_FINDINGS = 8


def overview_page(connection: Connection) -> Page:
    (experiments,) = experiments_page(connection).sections
    sections = [Section("Experiments", experiments.blocks)]
    query = "from runs order by added_at desc, run limit ?"
    if latest := fetch_rows(connection, query, [LATEST_RUNS]):
        columns = "run experiment origin status started_at duration_s ranks instance_type cost_usd"
        sections.append(Section("The latest runs", [grid(latest, columns)]))
    query = "from runs where origin = 'measured' order by added_at desc, run limit ?"
    rows = [
        [Cell(full_name(run)), Cell(" ".join(sentences))]
        for run in fetch_rows(connection, query, [RUNS_WITH_FINDINGS])
        if (sentences := findings(connection, run["run_id"]))
    ]
    if rows:
        sections.append(Section("The latest findings", [Grid(["Run", "Findings"], rows)]))
    return Page("Overview", sections)
