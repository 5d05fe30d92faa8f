"""The list of experiments, and one experiment: its results by parameter, and its versions."""

import itertools
import json
import math

from tracker.records import Row
from tracker.reports.differences import differences
from tracker.store.connections import Connection, fetch_rows
from tracker.web.addresses import Arguments, NotFoundError, address, run_address
from tracker.web.blocks import Block, Cell, Chart, Choice, Empty, Grid, Listing, Page, Section
from tracker.web.cells import cell, exact, grid
from tracker.web.charts.scatter import Point, results_figure
from tracker.web.fields import METRIC, PARAMETER, RESULTS, Field, telling_fields, with_results
from tracker.web.pages.runs import NO_RUNS, run_field
from tracker.web.search import RUN_COLUMNS

RUNS_PLOTTED = 500
RUNS_LISTED = 20
VERSIONS_SHOWN = 20
CHANGES_SHOWN = 15

_TOTALS = """
    select
        experiment,
        count(*) as runs,
        nullif(count(distinct version) filter (version > 0), 0) as versions,
        nullif(count(*) filter (origin = 'simulated'), 0) as simulated,
        nullif(count(*) filter (status = 'failed'), 0) as failed,
        sum(cost_usd) filter (origin = 'measured') as spent_usd,
        max(added_at) as last_added_at
    from runs
    where $1 is null or experiment = $1
    group by experiment
    order by last_added_at desc, experiment
"""
_VERSIONS = """
    select *, coalesce(counted, 0) as runs
    from experiment_versions
    left join (select experiment, version, count(*) as counted from runs group by all)
        using (experiment, version)
    where experiment = ? and spec is not null
    order by version desc limit ?
"""


def experiments_page(connection: Connection) -> Page:
    totals = fetch_rows(connection, _TOTALS, [None])
    columns = "experiment runs versions simulated failed spent_usd last_added_at"
    return Page("Experiments", [Section("", [grid(totals, columns) if totals else NO_RUNS])])


def experiment_page(connection: Connection, name: str, arguments: Arguments) -> Page:
    found = fetch_rows(connection, _TOTALS, [name])
    if not found:
        raise NotFoundError(f"The warehouse holds no runs of an experiment called {name!r}.")
    (totals,) = found
    query = (
        f"select {RUN_COLUMNS} from runs where experiment = ? order by added_at desc, run limit ?"
    )
    runs = with_results(connection, fetch_rows(connection, query, [name, RUNS_PLOTTED]))
    parameters, results = telling_fields(runs, PARAMETER), _results_of(runs)
    headline = grid([totals], "runs versions failed spent_usd last_added_at")
    actions = [Cell("List all its runs", address("/", experiment=name))]
    if 1 < len(runs) <= RUNS_LISTED:
        actions.append(Cell("Compare them", address("/compare", run=[r["run_id"] for r in runs])))
    return Page(
        name,
        [
            _results_section(runs, parameters, results, arguments, totals["runs"]),
            _runs_section(runs, [*parameters[:4], *results[:5]]),
            Section("Versions", _versions(connection, name)),
        ],
        parent=Cell("Experiments", "/experiments"),
        figures=list(zip(headline.columns, headline.rows[0], strict=True)),
        actions=actions,
    )


def _results_of(runs: list[Row]) -> list[Field]:
    """Those that say most about a change of parameters come first."""
    known = [key for key in RESULTS if any(run.get(key) is not None for run in runs)]
    paces = [Field(key) for key in ("mean_epoch_s", "median_step_s") if key in known]
    metrics = telling_fields(runs, METRIC)
    return list(dict.fromkeys([*paces, *metrics[:1], *map(Field, known), *metrics]))


def _results_section(
    runs: list[Row], parameters: list[Field], results: list[Field], arguments: Arguments, total: int
) -> Section:
    title = "Results against parameters"
    across = [*parameters, Field("version"), Field("instance_type"), Field("ranks")]
    across = [one for one in across if any(run.get(one.key) is not None for run in runs)]
    across.sort(key=lambda one: len({repr(run.get(one.key)) for run in runs}) == 1)
    if not results:
        return Section(title, [Empty("These runs have no results yet.", "tracker ingest PATH")])
    x = next((one for one in across if one.key == arguments.get("x")), across[0])
    y = next((one for one in results if one.key == arguments.get("y")), None)
    y = y or max(results[:3], key=lambda one: len(_points(runs, x, one)))
    block: Block = Empty(f"No run has both {x.label} and {y.label}.")
    if points := _points(runs, x, y):
        block = Chart(results_figure(points, x.label, y.label, y.key * (y.key in RESULTS)))
    note = f"The latest {len(runs):,} of {total:,} runs. " * (total > len(runs))
    choices = [
        Choice("Result", "y", {one.key: one.label for one in results}, y.key),
        Choice("against", "x", {one.key: one.label for one in across}, x.key),
    ]
    return Section(title, [block], f"{note}Each point is a run.", choices)


def _points(runs: list[Row], x: Field, y: Field) -> list[Point]:
    return [
        Point(
            run[x.key],
            run[y.key],
            f"version {run['version']}" + ", simulated" * (run["origin"] == "simulated"),
            [run["run"], *(f"{one.label}: {one.cell(run[one.key]).text}" for one in (x, y))],
            run_address(run["run_id"]),
        )
        for run in sorted(runs, key=lambda run: run["version"])
        if run.get(x.key) is not None and run.get(y.key) is not None and math.isfinite(run[y.key])
    ]


def _runs_section(runs: list[Row], telling: list[Field]) -> Section:
    latest = runs[:RUNS_LISTED]
    fields = [
        Field("run"),
        *[Field("version")] * any(r["version"] for r in latest),
        Field("status"),
    ]
    fields += [one for one in telling if any(run.get(one.key) is not None for run in latest)]
    rows = [[run_field(run, one) for one in fields] for run in latest]
    title = "Runs" if len(runs) <= RUNS_LISTED else f"The latest {RUNS_LISTED} runs"
    return Section(title, [Grid([one.label for one in fields], rows)])


def _versions(connection: Connection, name: str) -> list[Block]:
    versions = fetch_rows(connection, _VERSIONS, [name, VERSIONS_SHOWN + 1])
    if not versions:
        message = "These runs came without a spec, so they have no versions. These make them:"
        return [Empty(message, "tracker sweep SPEC\ntracker plan SPEC")]
    rows = []
    for version, earlier in itertools.zip_longest(versions[:VERSIONS_SHOWN], versions[1:]):
        about = [cell(version[column], column) for column in ("version", "created_at", "runs")]
        for change in _changes(earlier, version):
            rows.append([*about, *map(Cell, change)])
            about = [Cell("")] * len(about)
    note = f"The latest {VERSIONS_SHOWN} versions." * (len(versions) > VERSIONS_SHOWN)
    spec = json.dumps(json.loads(versions[0]["spec"]), indent=2, ensure_ascii=False)
    return [
        Grid(["Version", "Created", "Runs", "Changed", "From", "To"], rows, note=note),
        Listing(spec, f"The spec of version {versions[0]['version']}"),
    ]


def _changes(earlier: Row | None, version: Row) -> list[list[str]]:
    if earlier is None:
        return [["the first version", "", ""]]
    changes = differences(json.loads(earlier["spec"]), json.loads(version["spec"]))
    rows = [[exact(value).text for value in change] for change in changes[:CHANGES_SHOWN]]
    if more := len(changes) - len(rows):
        rows.append([f"{more:,} more, which `tracker diff` lists", "", ""])
    return rows or [["nothing", "", ""]]
