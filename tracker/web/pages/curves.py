"""The sections that draw curves, for one run or for several overlaid."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from tracker.records import Row
from tracker.store.connections import Connection, fetch_rows
from tracker.web.addresses import Arguments
from tracker.web.blocks import Block, Chart, Choice, Section
from tracker.web.cells import grid, heading
from tracker.web.charts.curves import Curve, curves_figure, durations_figure, monitor_figure
from tracker.web.fields import metric_rank
from tracker.web.pages.names import distinct_names

CHARTS_SHOWN = 6
LINES_SHOWN = 16
SLICES = 250
BANDS_SHOWN = 200

_MONITORED_FIRST = ("busy_fraction", "read_bytes_per_s", "memory_bytes", "written_bytes_per_s")
_OF_THESE = "run_id in (select unnest($1::varchar[]))"
# Each slice keeps its longest, since the slow ones are what people look for.
_DURATIONS = f"""
    select run_id, list(x order by x) as x, list(y order by x) as y
    from (
        select run_id, arg_max({{unit}}, duration_s) as x, max(duration_s) as y
        from (
            select *, ntile({2 * SLICES}) over (partition by run_id order by {{unit}}) as slice
            from (select run_id, {{unit}}, duration_s from {{unit}}s)
            where {_OF_THESE} and duration_s is not null and {{unit}} is not null
        )
        group by run_id, slice
    )
    group by run_id
    having count(*) > 1
"""


def pace_section(connection: Connection, runs: Sequence[Row]) -> Section:
    ids, names = [run["run_id"] for run in runs], distinct_names(runs)
    charts = []
    for unit in ("step", "epoch"):
        found = fetch_rows(connection, _DURATIONS.format(unit=unit), [ids])
        if curves := _one_per_run(found, ids, names):
            drawn = durations_figure(curves, unit, named=len(runs) > 1)
            charts.append(Chart(drawn, f"Time per {unit}", is_wide=False))
    return Section("Pace", charts)


def metrics_section(connection: Connection, runs: Sequence[Row], arguments: Arguments) -> Section:
    ids = [run["run_id"] for run in runs]
    summaries = fetch_rows(
        connection, f"from metric_summary where {_OF_THESE} order by name", [ids]
    )
    having = [summary["name"] for summary in summaries if summary["points"] > 1]
    names = sorted(set(having), key=lambda name: (-having.count(name), metric_rank(name), name))
    chosen = arguments.get("metric", "")
    shown = [chosen] if chosen in names else names[:CHARTS_SHOWN]
    blocks: list[Block] = list(_metric_charts(connection, runs, shown)) if shown else []
    if len(runs) == 1 and summaries:
        columns = "name points first_value last_value min_value max_value"
        title = f"All metrics ({len(summaries):,})"
        blocks.append(grid(summaries, columns, title=title, is_folded=bool(blocks)))
    options = {"": f"the first {CHARTS_SHOWN}"} | {name: name for name in sorted(names)}
    menu = [Choice("Show", "metric", options, chosen)] * (len(names) > CHARTS_SHOWN)
    return Section("Metrics", blocks, choices=menu)


def monitors_section(connection: Connection, run: Row, arguments: Arguments) -> Section:
    query = "from _monitor_curves_of(?, ?) order by host, length(device), device"
    series: dict[str, list[Row]] = defaultdict(list)
    for line in fetch_rows(connection, query, [run["run_id"], 2 * SLICES]):
        series[_monitor_title(line)].append(line)
    if not series:
        return Section("Monitors", [])
    titles = sorted(series, key=lambda title: _monitor_rank(series[title][0]))
    chosen = arguments.get("monitor", "")
    epochs = fetch_rows(
        connection,
        """select epoch, epoch(started_at) as from_s, from_s + duration_s as to_s from epochs
        where run_id = ? and to_s is not null order by from_s limit ?""",
        [run["run_id"], BANDS_SHOWN],
    )
    moments = [
        x for lines in series.values() for line in lines if line["is_timed"] for x in line["x"]
    ]
    window = (min(moments), max(moments)) if moments else None
    charts = [
        _monitor_chart(title, series[title], window, epochs)
        for title in ([chosen] if chosen in series else titles[:CHARTS_SHOWN])
    ]
    options = {"": f"the first {CHARTS_SHOWN}"} | {title: title for title in titles}
    menu = [Choice("Show", "monitor", options, chosen)] * (len(titles) > CHARTS_SHOWN)
    note = "Time counts from the first reading." + " Numbered bands are epochs." * bool(epochs)
    return Section("Monitors", charts, note if window else "", menu)


def _metric_charts(connection: Connection, runs: Sequence[Row], names: list[str]) -> list[Chart]:
    ids = [run["run_id"] for run in runs]
    lines = fetch_rows(
        connection,
        "from _curves_of($1::varchar[], $2::varchar[], $3) "
        "order by list_position($2::varchar[], name), rank nulls first",
        [ids, names, SLICES],
    )
    charts = []
    for name, group in itertools.groupby(lines, lambda line: line["name"]):
        found = list(group)
        if len(runs) > 1:
            curves = _one_per_run(found, ids, distinct_names(runs))
        else:
            curves = [
                Curve(
                    "run" if one["rank"] is None else f"rank {one['rank']}", one["x"], one["y"], i
                )
                for i, one in enumerate(found[:LINES_SHOWN])
            ]
        drawn = curves_figure(curves, found[0]["axis"], named=len(runs) > 1)
        charts.append(Chart(drawn, name, is_wide=False))
    return charts


def _one_per_run(lines: list[Row], ids: list[str], names: list[str]) -> list[Curve]:
    first = {line["run_id"]: line for line in reversed(lines)}
    return [
        Curve(names[index], first[run_id]["x"], first[run_id]["y"], index)
        for index, run_id in enumerate(ids)
        if run_id in first
    ]


def _monitor_chart(
    title: str, lines: list[Row], window: tuple[float, float] | None, epochs: list[Row]
) -> Chart:
    has_hosts = len({line["host"] for line in lines}) > 1
    # A machine has many idle disks, and they would crowd out the busy one.
    active = [line for line in lines if line["hardware"] != "Disk" or any(line["y"])] or lines
    curves = [
        Curve(
            f"{line['host'] or ''} {line['device']}" if has_hosts else line["device"],
            line["x"],
            line["y"],
            index,
        )
        for index, line in enumerate(active[:LINES_SHOWN])
    ]
    drawn = monitor_figure(
        curves, lines[0]["name"], window if lines[0]["is_timed"] else None, epochs
    )
    note = f"The first {LINES_SHOWN} of {len(active)} devices." * (len(active) > LINES_SHOWN)
    return Chart(drawn, title, note)


def _monitor_title(line: Row) -> str:
    name = line["name"].replace("_bytes_per_s", "").removesuffix("_w").removesuffix("_c")
    return f"{line['hardware']} {heading(name).lower()}" + ", untimed" * (not line["is_timed"])


def _monitor_rank(line: Row) -> tuple[int, int, str]:
    name = line["name"]
    place = _MONITORED_FIRST.index(name) if name in _MONITORED_FIRST else len(_MONITORED_FIRST)
    return place, ("GPU", "CPU", "Disk", "Host").index(line["hardware"]), name
