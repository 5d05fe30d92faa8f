"""The schedules of one plan, simulation or file: their ranking, placement, routes and timelines."""

from tracker.records import Row
from tracker.results import counted
from tracker.store.connections import Connection, fetch_column, fetch_rows
from tracker.web.addresses import Arguments, NotFoundError, address
from tracker.web.blocks import Block, Cell, Chart, Choice, Empty, Page, Section, Sentences
from tracker.web.cells import cell, experiment_cell, grid
from tracker.web.charts import style
from tracker.web.charts.bars import stacked_times, with_marks
from tracker.web.charts.placement import placement_figure
from tracker.web.pages.names import distinct_names
from tracker.web.pages.timelines import Timeline, traced

PLANS_OFFERED = 200
SCHEDULES_SHOWN = 40
TIMELINES_SHOWN = 4
ROUTES_SHOWN = 200

_PLANS = """
    select
        plan_id,
        min(experiment) as experiment,
        if(min(version) = max(version), min(version), null) as version,
        min(replace(run, '-' || strategy, '')) as name,
        count(*) as schedules,
        min(runs.seed) as seed,
        min(made_by) as made_by,
        max(added_at) as added_at
    from (select run_id, plan_id, strategy from schedules)
    join runs using (run_id)
    group by plan_id
    order by plan_id = ? desc, added_at desc, experiment, name
    limit ?
"""
_SCHEDULES = """
    select
        s.*, c.speedup, c.s_per_microbatch, c.keeps_rules,
        coalesce(s.pipeline_s, s.reported_pipeline_s) as drawn_s,
        round(s.iteration_s - s.pipeline_s, 9) as closing_s
    from schedules as s
    join schedule_comparison as c using (run_id)
    where s.plan_id = ?
    order by c.keeps_rules desc, c.s_per_microbatch, s.run
    limit ?
"""
_PARTS = {
    "drawn_s": ("pipeline", style.BLUE),
    "closing_s": ("gradient exchange and optimizer", style.GREEN),
}
_MAKERS = {"plan": "planned", "simulate": "simulated"}


def schedules_page(connection: Connection, arguments: Arguments) -> Page:
    wanted = arguments.get("plan", "")
    plans = fetch_rows(connection, _PLANS, [wanted, PLANS_OFFERED])
    if wanted and wanted not in [plan["plan_id"] for plan in plans[:1]]:
        raise NotFoundError("The warehouse holds no such plan. It may have been deleted.")
    if not plans:
        message = "There are no schedules yet. Plan or simulate one, or ingest a schedule file:"
        commands = "tracker plan SPEC\ntracker simulate SPEC\ntracker ingest schedule.json"
        return Page("Schedules", [Section("", [Empty(message, commands)])])
    plan = plans[0]
    schedules = fetch_rows(connection, _SCHEDULES, [plan["plan_id"], SCHEDULES_SHOWN])
    ids = [schedule["run_id"] for schedule in schedules]
    names = dict(zip(ids, distinct_names(schedules), strict=True))
    chosen = arguments["run"] if arguments.get("run") in names else ids[0]
    by_date = sorted(plans, key=lambda plan: plan["added_at"], reverse=True)
    return Page(
        "Schedules",
        [
            _ranking(schedules, list(names.values()), plan["schedules"]),
            _placement(connection, chosen, names),
            _timelines(connection, schedules, chosen),
        ],
        parent=experiment_cell(plan),
        actions=[Cell("Compare these", address("/compare", run=ids))] * (len(ids) > 1),
        choices=[Choice("Plan", "plan", _labels(by_date), plan["plan_id"])],
    )


def _labels(plans: list[Row]) -> dict[str, str]:
    labels = {}
    for plan in plans:
        made = _MAKERS.get(plan["made_by"]) or plan["name"]
        seed = "" if plan["seed"] is None else f", seed {plan['seed']}"
        parts = [experiment_cell(plan).text, made + seed, counted(plan["schedules"], "schedule")]
        labels[plan["plan_id"]] = " · ".join([*parts, cell(plan["added_at"]).text])
    return labels


def _ranking(schedules: list[Row], names: list[str], total: int) -> Section:
    blocks: list[Block] = []
    if any(schedule["drawn_s"] for schedule in schedules):
        labels = names
        if len({schedule["microbatches"] for schedule in schedules}) > 1:
            labels = [
                f"{n} · {s['microbatches']} microbatches"
                for n, s in zip(names, schedules, strict=True)
            ]
        bounds = [schedule["lower_bound_s"] for schedule in schedules]
        drawn = with_marks(stacked_times(labels, schedules, _PARTS), "lower bound", bounds)
        scope = next(filter(None, (schedule["lower_bound_scope"] for schedule in schedules)), "")
        scope = scope.replace("_s ", " time ")
        blocks.append(Chart(drawn, note=f"The first bound holds for the {scope}." * bool(scope)))
    columns = (
        "run microbatches pipeline_s sync_s iteration_s reported_pipeline_s lower_bound_s "
        "speedup bubble_fraction peak_microbatches iteration_cost_usd"
    )
    blocks.append(grid(schedules, columns))
    broken = [
        f"{name} breaks {counted(len(rules), 'rule')}: {'; '.join(rules[:3])}"
        + "; …" * (len(rules) > 3)
        for name, schedule in zip(names, schedules, strict=True)
        if (rules := schedule["broken_rules"])
    ]
    blocks += [Sentences(broken, are_warnings=True)] * bool(broken)
    note = f" The best {len(schedules)} of {total:,}." * (total > len(schedules))
    return Section("Ranking", blocks, f"The least time per microbatch comes first.{note}")


def _placement(connection: Connection, run_id: str, names: dict[str, str]) -> Section:
    nodes = fetch_rows(
        connection, "from placements where run_id = ? order by stage, position", [run_id]
    )
    query = "select nodes from routes where run_id = ? and len(nodes) > 0 order by lane"
    routes = fetch_column(connection, query, [run_id])
    note = (
        "Each line is a route of microbatches. Double-click a name in the legend to see it alone."
    )
    note += f" The first {ROUTES_SHOWN} of {len(routes):,} lanes." * (len(routes) > ROUTES_SHOWN)
    return Section(
        "Placement and routes",
        [Chart(placement_figure(nodes, routes[:ROUTES_SHOWN]), names[run_id])] if nodes else [],
        note if routes else "A fixed order takes every microbatch through every stage.",
        [Choice("Of", "run", names, run_id)] * (len(names) > 1),
    )


def _timelines(connection: Connection, schedules: list[Row], chosen: str) -> Section:
    having = [schedule["run_id"] for schedule in traced(connection, schedules)]
    shown = having[:TIMELINES_SHOWN]
    if chosen in having[TIMELINES_SHOWN:]:
        shown[-1] = chosen
    note = "The best, and the one chosen above." * (len(having) > len(shown))
    return Section("Timelines", [Timeline(shown).chart(connection)] if shown else [], note)
