"""The list of runs, with its search, its order and its ticks all in the address."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tracker.errors import UsageError
from tracker.records import Row
from tracker.store.connections import Connection, fetch_column
from tracker.web.addresses import Arguments, address, integer
from tracker.web.blocks import Cell, Choice, Empty
from tracker.web.cells import cell, experiment_cell, machines, run_cell
from tracker.web.fields import (
    COLUMNS,
    METRIC,
    PARAMETER,
    Field,
    parameter_fields,
    telling_fields,
    with_results,
)
from tracker.web.search import PAGE_RUNS, Found, Search, find_runs

NO_RUNS = Empty(
    "There are no runs yet. Ingest your traces and logs, or fill the warehouse with examples:",
    "tracker ingest PATH\ntracker demo",
)
_ALWAYS = ("run", "experiment", "status", "started_at")
_IF_KNOWN = (
    "duration_s",
    "instance_type",
    "cost_usd",
    "median_step_s",
    "bubble_fraction",
    "mean_epoch_s",
)
_PARAMETERS_SHOWN, _METRICS_SHOWN = 3, 1
_KEPT_IN_LINKS = ("q", "experiment", "status", "origin", "sort", "order")


@dataclass(frozen=True)
class Heading:
    label: str
    link: str
    # "ascending", "descending" or nothing.
    order: str
    is_number: bool


@dataclass
class RunList:
    search: Search
    choices: list[Choice]
    ticked: Sequence[str]
    headings: list[Heading] = field(default_factory=list)
    rows: dict[str, list[Cell]] = field(default_factory=dict)
    position: str = ""
    pager: list[Cell] = field(default_factory=list)
    empty: Empty | None = None


def runs_page(connection: Connection, arguments: Arguments, ticked: Sequence[str] = ()) -> RunList:
    search = Search(
        text=arguments.get("q", ""),
        experiment=arguments.get("experiment", ""),
        status=arguments.get("status", ""),
        origin=arguments.get("origin", ""),
        sort=arguments.get("sort") or Search.sort,
        descending=arguments.get("order") != "asc",
        page=integer(arguments, "page") or 1,
    )
    experiments = fetch_column(connection, "select distinct experiment from runs order by all")
    metrics = fetch_column(connection, "select distinct name from metric_summary order by all")
    known = [*parameter_fields(connection), *(Field(METRIC + name) for name in metrics)]
    listing = RunList(search, _choices(search, experiments, known), ticked)
    try:
        found = find_runs(connection, search, known)
    except UsageError as error:
        listing.empty = Empty(str(error))
        return listing
    if not found.runs:
        listing.empty = Empty("No run fits this search.") if experiments else NO_RUNS
        return listing

    runs = with_results(connection, found.runs)
    fields = _columns(runs, [Field(search.sort), *found.compared])
    kept = {name: arguments.get(name) for name in _KEPT_IN_LINKS}
    listing.rows = {run["run_id"]: [run_field(run, one) for one in fields] for run in runs}
    for index, one in enumerate(fields):
        is_number = any(row[index].is_number for row in listing.rows.values())
        listing.headings.append(_heading(one, search, kept, is_number))
    first = (found.page - 1) * PAGE_RUNS + 1
    listing.position = f"{first:,} to {first + len(runs) - 1:,} of {found.total:,}"
    listing.pager = _pager(found, kept)
    return listing


def run_field(run: Row, shown: Field) -> Cell:
    """`run` has its results."""
    match shown.key:
        case "run":
            return run_cell(run)
        case "experiment":
            return experiment_cell(run)
        case "instance_type":
            return cell(machines(run))
        case "status" if run["origin"] == "simulated":
            return cell("simulated", "status")
    return shown.cell(run.get(shown.key))


def _columns(runs: list[Row], asked_for: list[Field]) -> list[Field]:
    """What is sorted or searched by comes early, where it is in view."""
    keys = [
        *_ALWAYS,
        *(one.key for one in asked_for if one.key not in (Search.sort, *_IF_KNOWN)),
        *(key for key in _IF_KNOWN if any(run.get(key) is not None for run in runs)),
        *(one.key for one in _common(runs, METRIC)[:_METRICS_SHOWN]),
        *(one.key for one in _common(runs, PARAMETER)[:_PARAMETERS_SHOWN]),
    ]
    return [Field(key) for key in dict.fromkeys(keys)]


def _common(runs: list[Row], prefix: str) -> list[Field]:
    """A column that is mostly empty, or all the same, is not worth its room."""

    def is_worth_room(key: str) -> bool:
        values = [repr(run[key]) for run in runs if key in run]
        return 2 * len(values) > len(runs) and len(set(values)) > 1

    return [one for one in telling_fields(runs, prefix) if is_worth_room(one.key)]


def _heading(shown: Field, search: Search, kept: Row, is_number: bool) -> Heading:
    order = ("descending" if search.descending else "ascending") * (shown.key == search.sort)
    link = address(
        "/", **kept | {"sort": shown.key, "order": "desc" if order == "ascending" else "asc"}
    )
    return Heading(shown.label, link, order, is_number)


def _pager(found: Found, kept: Row) -> list[Cell]:
    steps = {"First": 1, "Previous": found.page - 1, "Next": found.page + 1, "Last": found.pages}
    return [
        Cell(label, address("/", **kept, page=page))
        for label, page in steps.items()
        if 1 <= page <= found.pages and page != found.page
    ]


def _choices(search: Search, experiments: list[str], known: list[Field]) -> list[Choice]:
    filters = {
        "experiment": experiments,
        "status": ["finished", "running", "failed", "incomplete"],
        "origin": ["measured", "simulated"],
    }
    sorts = {key: Field(key).label for key in COLUMNS}
    sorts |= {
        one.key: f"{one.name} ({'metric' if one.key.startswith(METRIC) else 'parameter'})"
        for one in known
    }
    order = "desc" if search.descending else "asc"
    return [
        *(
            Choice(
                name.capitalize(), name, {"": "any"} | {v: v for v in values}, getattr(search, name)
            )
            for name, values in filters.items()
        ),
        Choice("Sort by", "sort", sorts, search.sort),
        Choice("Order", "order", {"desc": "descending", "asc": "ascending"}, order),
    ]
