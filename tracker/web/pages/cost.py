"""Money: which hardware is worth its price, what was spent when, and what went on idling."""

import itertools

from tracker.records import Row
from tracker.results import counted
from tracker.store.connections import Connection, fetch_column, fetch_rows
from tracker.web.addresses import Arguments
from tracker.web.blocks import Block, Chart, Choice, Empty, Page, Section
from tracker.web.cells import cell, grid
from tracker.web.charts import style
from tracker.web.charts.bars import stacked_money
from tracker.web.charts.scatter import frontier_figure, spend_figure
from tracker.web.pages.names import distinct_names

FRONTIERS_SHOWN = 4
EXPERIMENTS_NAMED = 7
IDLE_RUNS_SHOWN = 12

_CHOSEN = "$1 in ('', experiment)"
_MONTHS = f"""
    with months as (from cost_by_month where {_CHOSEN}),
    places as (
        select experiment, row_number() over (order by sum(cost_usd) desc, experiment) as place
        from months group by experiment
    )
    select
        if(place <= $2, experiment, null) as series, month, sum(cost_usd) as cost_usd,
        sum(runs) as runs, sum(unpriced_runs) as unpriced_runs,
        sum(unfinished_usd) as unfinished_usd, sum(machine_hours) as machine_hours
    from months join places using (experiment)
    group by all order by min(place), month
"""
_IDLE = f"""
    select
        *, cost_usd - idle_usd - coalesce(unused_gpu_usd, 0) as working_usd,
        sum(idle_usd + coalesce(unused_gpu_usd, 0)) over () as total_usd, count(*) over () as runs
    from idle_cost
    where {_CHOSEN} and idle_usd is not null
    order by idle_usd + coalesce(unused_gpu_usd, 0) desc, run limit $2
"""
_IDLE_PARTS = {
    "idle_usd": ("idle", style.ORANGE),
    "unused_gpu_usd": ("GPUs never used", style.RED),
    "working_usd": ("working", style.PALE),
}
_UNPRICED = Empty(
    "No measured run has a price yet. Say what the runs ran on:",
    "tracker edit REF --instance p3.8xlarge\ntracker ingest PATH --instance p3.8xlarge",
)


def cost_page(connection: Connection, arguments: Arguments) -> Page:
    chosen = arguments.get("experiment", "")
    query = "select distinct experiment from cost_by_month where cost_usd is not null order by all"
    options = {"": "all"} | {name: name for name in fetch_column(connection, query)}
    choices = [Choice("Experiment", "experiment", options, chosen)] * (len(options) > 2)
    months = fetch_rows(connection, _MONTHS, [chosen, EXPERIMENTS_NAMED])
    if all(month["cost_usd"] is None for month in months):
        return Page("Cost", [Section("", [_UNPRICED])], choices=choices)
    idle = fetch_rows(connection, _IDLE, [chosen, IDLE_RUNS_SHOWN])
    totals = [
        ("Spent", _total(months, "cost_usd"), "cost_usd"),
        ("On idle hardware", idle[0]["total_usd"] if idle else None, "cost_usd"),
        ("On unfinished runs", _total(months, "unfinished_usd"), "cost_usd"),
        ("Measured runs", _total(months, "runs"), ""),
        ("Without a price", _total(months, "unpriced_runs"), ""),
    ]
    return Page(
        "Cost",
        [_frontiers(connection, chosen), _spend(months), _idle(idle)],
        figures=[(label, cell(value, column)) for label, value, column in totals if value],
        choices=choices,
    )


def _total(months: list[Row], column: str) -> float:
    return sum(month[column] or 0 for month in months)


def _frontiers(connection: Connection, experiment: str) -> Section:
    query = f"from cost_frontier where {_CHOSEN} order by experiment, workload, unit, duration_s"
    rows = fetch_rows(connection, query, [experiment])
    grouped = itertools.groupby(rows, lambda row: (row["experiment"], row["workload"], row["unit"]))
    workloads = sorted((list(choices) for _, choices in grouped), key=len, reverse=True)
    shown = [choices for choices in workloads[:FRONTIERS_SHOWN] if len(choices) > 1]
    blocks: list[Block] = [
        Chart(
            frontier_figure(choices),
            " · ".join(filter(None, [choices[0]["experiment"], choices[0]["workload"]])),
            is_wide=len(shown) == 1,
        )
        for choices in shown
    ]
    if not shown:
        message = "A frontier needs the same work on two kinds of hardware, in one experiment:"
        blocks.append(Empty(message, "tracker ingest PATH --experiment NAME --instance TYPE"))
    if rows:
        columns = (
            "experiment workload unit instance_type instance_count runs "
            "duration_s cost_usd on_frontier"
        )
        blocks.append(grid(rows[:500], columns, title="Time and cost by hardware", is_folded=True))
    return Section("Time against cost", blocks, "Lower and further left is better." * bool(shown))


def _spend(months: list[Row]) -> Section:
    priced = [month for month in months if month["cost_usd"] is not None]
    dated = [month for month in priced if month["month"]]
    note = "Measured runs, in the month that each began."
    if undated_usd := sum(month["cost_usd"] for month in priced if not month["month"]):
        note += f" Runs with no date cost another {cell(undated_usd, 'cost_usd').text}."
    hint = Empty("No priced run has a date.", "tracker ingest PATH --started-at TIME")
    return Section("Spend over time", [Chart(spend_figure(dated)) if dated else hint], note)


def _idle(runs: list[Row]) -> Section:
    title = "Spend on idle hardware"
    if not runs:
        message = "Idle time shows in a trace or a GPU monitor's log, and no priced run has either."
        return Section(title, [Empty(message, "tracker ingest FOLDER --instance TYPE")])
    columns = "run experiment basis idle_fraction idle_usd unused_gpu_usd bubble_usd cost_usd"
    note = f"Of {counted(runs[0]['runs'], 'priced run')} with a trace or a GPU monitor."
    chart = Chart(stacked_money(distinct_names(runs), runs, _IDLE_PARTS))
    return Section(title, [chart, grid(runs, columns)], note)
