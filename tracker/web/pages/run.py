"""One run: findings, timeline, where the time went, curves, and what it was made from."""

import json

from tracker.records import Row
from tracker.reports.findings import findings
from tracker.results import counted
from tracker.store.connections import Connection, fetch_column, fetch_rows
from tracker.web.addresses import Arguments, NotFoundError, address, integer, run_address
from tracker.web.blocks import (
    Block,
    Cell,
    Chart,
    Choice,
    Empty,
    Listing,
    Page,
    Pairs,
    Section,
    Sentences,
)
from tracker.web.cells import cell, exact, experiment_cell, grid, heading, machines
from tracker.web.charts import style
from tracker.web.charts.bars import stacked_times
from tracker.web.pages.curves import metrics_section, monitors_section, pace_section
from tracker.web.pages.timelines import RANKS_SHOWN, Timeline

ROWS_SHOWN = 200
STEPS_OFFERED = 500
OPERATIONS_SHOWN = 15
# A longer list starts folded.
OPEN_ROWS = 24

_TIME_PARTS = {
    "compute_s": ("compute", style.BLUE),
    "exposed_communication_s": ("communication that compute does not hide", style.GREEN),
    "other_work_s": ("copies and I/O", style.PINK),
    "idle_s": ("idle", style.PALE),
}
_DETAILS = "run_id origin tags note author cluster hosts command exit_status seed git_commit"


def run_page(connection: Connection, run_id: str, arguments: Arguments) -> Page:
    found = fetch_rows(connection, "from runs where run_id = ?", [run_id])
    if not found:
        raise NotFoundError("The warehouse holds no such run. It may have been deleted.")
    (run,) = found
    query = "select rank from ranks where run_id = ? and spans > 0 order by rank"
    ranks = fetch_column(connection, query, [run_id])
    drawn = [
        *(_trace_sections(connection, run_id, ranks, arguments) if ranks else []),
        pace_section(connection, [run]),
        metrics_section(connection, [run], arguments),
        monitors_section(connection, run, arguments),
    ]
    if not any(section.blocks for section in drawn):
        message = "This run has no trace, curves or monitors. Ingest a job's files together:"
        drawn = [Section("Charts", [Empty(message, "tracker ingest FOLDER")])]
    return Page(
        run["run"],
        [
            Section("Findings", _sentences(findings(connection, run_id))),
            *drawn,
            Section("Parameters", _parameters(run)),
            Section("Sources", _sources(connection, run)),
        ],
        parent=experiment_cell(run),
        figures=_headline(run),
        actions=_actions(connection, run, has_trace=bool(ranks)),
    )


def _headline(run: Row) -> list[tuple[str, Cell]]:
    columns = ("status", "started_at", "duration_s", "ranks", "machines", "cost_usd")
    values = run | {"machines": machines(run)}
    if run["origin"] == "simulated":
        values |= {"status": "simulated", "started_at": None}
    return [(heading(c), cell(values[c], c)) for c in columns if values[c] is not None]


def _actions(connection: Connection, run: Row, *, has_trace: bool) -> list[Cell]:
    actions = []
    query = "select run_id from predictions where measured_run_id = ? order by abs(step_error)"
    if has_trace and (predicted := fetch_column(connection, query, [run["run_id"]])):
        pair = address("/compare", run=[run["run_id"], predicted[0]])
        actions.append(Cell("Predicted against measured", pair))
    elif parent := run["parent_run_id"]:
        pair = address("/compare", run=[parent, run["run_id"]])
        actions.append(Cell("Compare with the run it came from", pair))
    query = "select plan_id from schedules where run_id = ?"
    for plan_id in fetch_column(connection, query, [run["run_id"]]):
        actions.append(Cell("Schedule", address("/schedules", plan=plan_id, run=run["run_id"])))
    if has_trace:
        download = f"{run_address(run['run_id'])}/trace.json.gz"
        actions.append(Cell("Download the trace for Perfetto", download))
    return actions


def _trace_sections(
    connection: Connection, run_id: str, ranks: list[int], arguments: Arguments
) -> list[Section]:
    timeline = Timeline([run_id], integer(arguments, "step"), integer(arguments, "rank") or 0)
    query = "select step from steps where run_id = ? and end_ns > start_ns order by step limit ?"
    steps = fetch_column(connection, query, [run_id, STEPS_OFFERED])
    choices = []
    if len(steps) > 1:
        options = {"": "the whole run"} | {str(step): f"step {step}" for step in steps}
        choices.append(Choice("Show", "step", options, arguments.get("step", "")))
    if len(ranks) > RANKS_SHOWN:
        groups = [ranks[i : i + RANKS_SHOWN] for i in range(0, len(ranks), RANKS_SHOWN)]
        options = {str(group[0]): f"{group[0]} to {group[-1]}" for group in groups}
        choices.append(Choice("Ranks", "rank", options, str(timeline.first_rank)))
    note = f"Drawn for {RANKS_SHOWN} of {len(ranks):,} ranks." * (len(ranks) > RANKS_SHOWN)
    return [
        Section("Timeline", [timeline.chart(connection)], note, choices),
        Section("Where the time went", _time_spent(connection, run_id, timeline.first_rank)),
    ]


def _time_spent(connection: Connection, run_id: str, first_rank: int) -> list[Block]:
    ranks = fetch_rows(
        connection,
        """select
            *,
            round(window_s - idle_s - compute_s - coalesce(exposed_communication_s, 0), 9)
                as other_work_s
        from rank_utilisation
        join (select rank, host, stage, clock_offset_s from ranks where run_id = $1) using (rank)
        where run_id = $1 and rank >= $2 order by rank limit $3""",
        [run_id, first_rank, RANKS_SHOWN],
    )
    if not ranks:
        return []
    query = "from operations where run_id = ? order by is_work desc, total_s desc limit ?"
    operations = fetch_rows(connection, query, [run_id, OPERATIONS_SHOWN])
    note = "This trace has no device work, so host operations are counted."
    return [
        Chart(
            stacked_times([f"rank {rank['rank']}" for rank in ranks], ranks, _TIME_PARTS),
            note=note * (ranks[0]["basis"] == "host"),
        ),
        grid(
            ranks,
            "rank stage host window_s compute_s communication_s idle_s compute_fraction "
            "overlap_fraction clock_offset_s",
            title="Each rank in numbers",
            is_folded=True,
        ),
        grid(
            operations,
            "name kind phase calls total_s mean_s longest_s work_fraction",
            title="The largest operations",
            is_folded=True,
        ),
    ]


def _parameters(run: Row) -> list[Block]:
    params = [(name, exact(value)) for name, value in json.loads(run["params"] or "{}").items()]
    details = [(heading(c), cell(run[c], c)) for c in _DETAILS.split() if run[c] not in (None, [])]
    blocks: list[Block] = []
    if len(params) > OPEN_ROWS:
        blocks.append(Pairs(params, counted(len(params), "parameter"), is_folded=True))
    elif params:
        blocks.append(Pairs(params))
    else:
        command = f"tracker edit {run['run_id'][:8]} --param KEY=VALUE"
        blocks.append(Empty("This run has no parameters.", command))
    blocks.append(Pairs(details, "About the run"))
    if run["git_diff"]:
        blocks.append(Listing(run["git_diff"], "Uncommitted changes"))
    return blocks


def _sources(connection: Connection, run: Row) -> list[Block]:
    sources = fetch_rows(
        connection,
        "select *, bytes as size_bytes, count(*) over () as total from sources where run_id = ? "
        "order by message is null, path limit ?",
        [run["run_id"], ROWS_SHOWN],
    )
    blocks = _sentences(run["warnings"] or [], are_warnings=True)
    if sources:
        total = sources[0]["total"]
        is_folded = total > OPEN_ROWS and not sources[0]["message"]
        blocks.append(
            grid(
                sources,
                "path format status size_bytes message",
                title=counted(total, "file") * is_folded,
                note=f"The first {ROWS_SHOWN} of {total:,}." * (total > ROWS_SHOWN),
                is_folded=is_folded,
            )
        )
    return blocks


def _sentences(sentences: list[str], *, are_warnings: bool = False) -> list[Block]:
    return [Sentences(sentences, are_warnings)] if sentences else []
