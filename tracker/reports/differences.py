"""What changed between two versions of a spec, and what that did."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tracker.records import Row
from tracker.reports.report import Report
from tracker.results import Table
from tracker.store.connections import Connection, fetch_column, fetch_rows

COLUMNS = ["section", "key", "before", "after", "change_fraction"]

# Seeds, repeats and a sweep's points are averaged. A plan's strategies are not.
_RESULTS = """
select coalesce(strategy, '') as strategy, count(*) as runs,
  avg(pipeline_s) as pipeline_s, avg(sync_s) as sync_s, avg(iteration_s) as iteration_s,
  avg(duration_s) filter (strategy is null) as duration_s,
  avg(median_step_s) filter (strategy is null) as median_step_s,
  avg(mean_epoch_s) as mean_epoch_s, avg(runs.cost_usd) as cost_usd
from runs
left join schedules using (run_id)
left join step_summary using (run_id)
left join epoch_summary using (run_id)
where run_id = any(?)
group by all order by iteration_s desc
"""
_SPEC = "select spec from experiment_versions where experiment = ? and version = ?"


def differences(before: Any, after: Any) -> list[tuple[str, Any, Any]]:
    """Each dotted key whose value differs, with the two values. A missing one is None."""
    return list(_differences("", before or {}, after or {}))


def diff_runs(connection: Connection, before: list[str], after: list[str]) -> Report:
    """Each side is the runs of one version."""
    (old_spec, old_params), (new_spec, new_params) = (
        _inputs(connection, s) for s in (before, after)
    )
    inputs = {
        "spec": differences(old_spec, new_spec),
        "params": differences(old_params, new_params),
    }
    results = [
        (key, old, new, new / old - 1 if old and new is not None else None)
        for key, old, new in _paired(_results(connection, before), _results(connection, after))
    ]
    rows = [(section, *change, None) for section, changes in inputs.items() for change in changes]
    report = Report(Table(COLUMNS, rows + [("result", *result) for result in results]))
    report.add("Spec", Table(COLUMNS[1:4], inputs["spec"]))
    if not inputs["spec"]:
        report.add("Parameters", Table(COLUMNS[1:4], inputs["params"]))
    report.add("Results", Table(COLUMNS[1:], results))
    if not rows:
        report.findings.append("The specs and parameters are the same.")
    return report


def _differences(key: str, before: Any, after: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(before, Mapping | None) and isinstance(after, Mapping | None):
        for name, old, new in _paired(before or {}, after or {}):
            yield from _differences(f"{key}.{name}" if key else name, old, new)
    elif _are_long_lists(before, after):
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from _differences(f"{key}[{index}]", old, new)
    elif before != after:
        yield key, before, after


def _are_long_lists(before: Any, after: Any) -> bool:
    """A short list reads better whole, and a long one by the items that changed."""
    are_lists = isinstance(before, list) and isinstance(after, list)
    return are_lists and len(before) == len(after) and len(json.dumps(before)) > 60


def _paired(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    return [(key, before.get(key), after.get(key)) for key in {**before, **after}]


def _inputs(connection: Connection, run_ids: list[str]) -> tuple[Row | None, Row]:
    """The version's spec, and the parameters on which all of these runs agree."""
    query = "select experiment, version, params from runs where run_id = any(?)"
    runs = fetch_rows(connection, query, [run_ids])
    (spec,) = fetch_column(connection, _SPEC, [runs[0]["experiment"], runs[0]["version"]])
    first, *others = (json.loads(run["params"]) for run in runs)
    shared = {
        key: value for key, value in first.items() if all(o.get(key) == value for o in others)
    }
    return json.loads(spec or "null"), shared


def _results(connection: Connection, run_ids: list[str]) -> Row:
    groups = fetch_rows(connection, _RESULTS, [run_ids])
    return {
        f"{group['strategy'] if groups[1:] else ''} {name}".strip(): value
        for group in groups
        for name, value in group.items()
        if name not in ("strategy", "runs") and value is not None
    }
