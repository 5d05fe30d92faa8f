"""Runs side by side: their results, the parameters that differ, and what explains the change."""

import json
from typing import Any

from tracker.records import Row
from tracker.reports import units
from tracker.reports.report import Report
from tracker.results import Table
from tracker.store.connections import Connection, fetch_rows, fetch_table
from tracker.store.literals import literal
from tracker.store.refs import full_name

OPERATIONS_SHOWN = 8
# Past this many runs, each gets a row instead of a column.
COLUMNS_AT_MOST = 5

_ASKED_SINGLY = 12
_IDENTITY = ("run_id", "experiment", "version", "run")
_CHOSEN = "run_id in (select unnest($1::varchar[]))"

_RESULTS = f"""
select results.*, runs.instance_type, runs.instance_count, runs.params,
  plans.* exclude (run_id, experiment, version, run)
from ({{results}}) as results
join runs using (run_id)
left join (from schedule_comparison where {_CHOSEN}) as plans using (run_id)
order by list_position($1, run_id)
"""

# Per step and rank where both runs have steps, so that runs of different lengths compare.
_OPERATIONS = """
with chosen as (
  select run_id, name, kind, phase, is_work,
    if(bool_and(per_step_s is not null) over (), per_step_s, total_s) as seconds,
    if(bool_and(per_step_s is not null) over (), 'step and rank', 'run') as per
  from operations where run_id in ($1, $2)
  qualify is_work or (kind = 'wait' and phase is not null) or not bool_or(is_work) over ()
)
select name as operation, kind, phase,
  coalesce(sum(seconds) filter (run_id = $1), 0) as before_s,
  coalesce(sum(seconds) filter (run_id = $2), 0) as after_s,
  after_s - before_s as change_s, per
from chosen
where (select count(distinct run_id) from chosen) = 2
group by name, kind, phase, per having abs(change_s) > 1e-9
order by kind = 'wait', abs(change_s) desc, name limit $3
"""

_RANKING = f"""
select experiment, version, strategy, method, if(count(seed) > 0, null, run) as run,
  count(distinct seed) as seeds, avg(time_s) as time_s,
  if(count(distinct seed) > 1, min(time_s), null) as min_time_s,
  if(count(distinct seed) > 1, max(time_s), null) as max_time_s,
  avg(s_per_sample) as s_per_sample, avg(usd_per_sample) as usd_per_sample,
  avg(s_per_microbatch) as s_per_microbatch, avg(usd_per_microbatch) as usd_per_microbatch,
  avg(speedup) as speedup, bool_and(keeps_rules) as keeps_rules
from (
  select * replace (if(seed is null, run, null) as run) from schedule_comparison where {_CHOSEN}
  -- Planning again with the same seed gives the same plan.
  qualify 1 = row_number()
    over (partition by experiment, version, strategy, coalesce(seed::varchar, run_id))
) as plans
group by experiment, version, strategy, method, plans.run
order by keeps_rules desc, if(
  bool_and(avg(plans.s_per_sample) is not null) over (),
  avg(plans.s_per_sample),
  avg(plans.s_per_microbatch)
)
"""

_PREDICTIONS = f"""
select run as prediction, measured_run, predicted_step_s, measured_step_s, step_error,
  utilisation_error, worst_utilisation_error
from ({{predictions}}) where {_CHOSEN}
"""


def compare_runs(connection: Connection, run_ids: list[str]) -> Report:
    """Changes are from the first run."""
    results_query = _RESULTS.format(results=_of_each("run_results", "run_id", run_ids))
    runs = fetch_rows(connection, results_query, [run_ids])
    labels = _labels(runs)
    params = _differing_params(runs)
    are_plans = all(run["strategy"] for run in runs)
    report = Report(Table([], []), warnings=_warnings(runs))

    if are_plans:
        report.add("Schedules, best first", _ranking(connection, run_ids))
    else:
        results = [{name: run[name] for name in _result_columns(run)} for run in runs]
        report.add("Results", _side_by_side(labels, results, "result"))
        report.findings = _changes(labels, runs)
    if not are_plans or len(runs) <= COLUMNS_AT_MOST:
        report.add("Parameters that differ", _side_by_side(labels, params, "parameter"))
    report.add("Predicted against measured", _predictions(connection, run_ids, runs))

    for label, run, own_params in zip(labels, runs, params, strict=True):
        run["params"], run["operations"] = own_params, None
        if run is not runs[0] and run["origin"] == runs[0]["origin"] == "measured":
            pair = [runs[0]["run_id"], run["run_id"], OPERATIONS_SHOWN]
            if len(runs) <= COLUMNS_AT_MOST:
                operations = fetch_table(connection, _OPERATIONS, pair)
                run["operations"] = operations.dicts()
                report.add(
                    f"Operations that changed most, {labels[0]} to {label}",
                    operations.without_empty_columns(),
                )
    report.table = Table.of_dicts(sorted(runs, key=_rank_of(runs)) if are_plans else runs)
    if not any(run["strategy"] for run in runs):
        report.table = report.table.without(*_schedule_columns(runs[0]))
    return report


def _of_each(view: str, column: str, run_ids: list[str]) -> str:
    """DuckDB takes an equality down through a view's joins, but for a list it sums every run."""
    if len(run_ids) > _ASKED_SINGLY:
        return f"from {view} where {column} in (select unnest($1::varchar[]))"
    singly = [f"from {view} where {column} = {literal(run_id)}" for run_id in run_ids]
    return " union all ".join(singly)


def _labels(runs: list[Row]) -> list[str]:
    names = [run["run"] for run in runs]
    return names if len(set(names)) == len(names) else list(map(full_name, runs))


def _result_columns(run: Row) -> list[str]:
    names = list(run)
    return names[len(_IDENTITY) : names.index("params")]


def _schedule_columns(run: Row) -> list[str]:
    names = list(run)
    return names[names.index("params") + 1 : names.index("operations")]


def _differing_params(runs: list[Row]) -> list[Row]:
    params = [json.loads(run["params"]) for run in runs]
    keys = list(dict.fromkeys(key for each in params for key in each))
    if len({run["origin"] for run in runs}) > 1:
        # A spec and a training script name their parameters differently.
        keys = [key for key in keys if sum(key in each for each in params) > 1]
    differing = [key for key in keys if any(p.get(key) != params[0].get(key) for p in params)]
    return [{key: each.get(key) for key in differing} for each in params]


def _side_by_side(labels: list[str], values: list[Row], heading: str) -> Table:
    keys = [key for key in values[0] if any(each[key] is not None for each in values)]
    if len(labels) > COLUMNS_AT_MOST and keys:
        rows = [[label, *map(each.get, keys)] for label, each in zip(labels, values, strict=True)]
        return Table(["run", *keys], rows)
    return Table([heading, *labels], [[key, *(each[key] for each in values)] for key in keys])


def _changes(labels: list[str], runs: list[Row]) -> list[str]:
    units_of_time = {"step_s": "A step", "mean_epoch_s": "An epoch", "duration_s": "The run"}
    first, sentences = runs[0], []
    for label, run in list(zip(labels, runs, strict=True))[1:COLUMNS_AT_MOST]:
        if column := next((name for name in units_of_time if first[name] and run[name]), None):
            sentences.append(
                f"{units_of_time[column]} takes {units.seconds(run[column])} in {label} and "
                f"{units.seconds(first[column])} in {labels[0]} "
                f"({run[column] / first[column] - 1:+.1%})."
            )
    return sentences


def _ranking(connection: Connection, run_ids: list[str]) -> Table:
    table = fetch_table(connection, _RANKING, [run_ids])
    rows = table.dicts()
    dropped = ["seeds"] * all(row["seeds"] < 2 for row in rows)
    dropped += ["keeps_rules"] * all(row["keeps_rules"] for row in rows)
    if all(row["s_per_sample"] for row in rows):
        dropped += ["s_per_microbatch", "usd_per_microbatch"]
    return table.without(*dropped).without_empty_columns()


def _rank_of(runs: list[Row]) -> Any:
    column = "s_per_sample" if all(run["s_per_sample"] for run in runs) else "s_per_microbatch"
    return lambda run: (not run["keeps_rules"], run[column] or float("inf"))


def _predictions(connection: Connection, run_ids: list[str], runs: list[Row]) -> Table:
    """Where Tracker sees no match between a prediction and a run, their results still compare."""
    if len({run["origin"] for run in runs}) < 2:
        return Table([], [])
    query = _PREDICTIONS.format(predictions=_of_each("predictions", "measured_run_id", run_ids))
    return fetch_table(connection, query, [run_ids])


def _warnings(runs: list[Row]) -> list[str]:
    warnings = [
        f"{full_name(run)} is {run['status']}, so its totals may be short."
        for run in runs
        if run["status"] != "finished"
    ]
    if len(problems := {run["problem"] for run in runs} - {None}) > 1:
        warnings.append(
            f"These schedules solve {len(problems)} different problems: their nodes, links, stage "
            "sizes or work differ. `tracker diff` shows how."
        )
    if len(bases := {run["time_basis"] for run in runs} - {None}) > 1:
        warnings.append(
            f"The times are of different kinds ({', '.join(sorted(bases))}). Only an iteration's "
            "includes the gradient exchange."
        )
    return warnings
