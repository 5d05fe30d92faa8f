"""What runs can be sorted, filtered and plotted by: a column, a parameter or a metric's result."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tracker.errors import UsageError, did_you_mean
from tracker.records import Row
from tracker.store.connections import Connection, fetch_column, fetch_rows
from tracker.web import cells
from tracker.web.blocks import Cell

PARAMETER, METRIC = "param:", "metric:"
# Each result's view.
RESULTS = {
    "duration_s": "runs",
    "cost_usd": "runs",
    "median_step_s": "step_summary",
    "bubble_fraction": "step_summary",
    "mean_epoch_s": "epoch_summary",
    "mean_epoch_cost_usd": "epoch_summary",
}
_DESCRIBING = "run experiment version origin status started_at added_at ranks instance_type"
COLUMNS = dict.fromkeys([*_DESCRIBING.split(), "instance_count", "author", "cluster"], "runs")
COLUMNS |= RESULTS


@dataclass(frozen=True)
class Field:
    """Its key is a column's name, `param:NAME` or `metric:NAME`."""

    key: str

    def __post_init__(self) -> None:
        if self.key not in COLUMNS and not self.key.startswith((PARAMETER, METRIC)):
            raise UsageError(
                f"Runs have no column {self.key!r}.{did_you_mean(self.key, COLUMNS)} "
                "Write param:NAME for a parameter and metric:NAME for a metric."
            )

    @property
    def name(self) -> str:
        return self.key.split(":", 1)[-1]

    @property
    def label(self) -> str:
        return cells.heading(self.key) if self.key in COLUMNS else self.name

    def cell(self, value: Any) -> Cell:
        if self.key.startswith(PARAMETER):
            return cells.exact(value)
        return cells.cell(value, self.key if self.key in COLUMNS else "")

    def query(self) -> tuple[str, list[str]]:
        """A SELECT of `run_id` and `value`, and what to bind to it."""
        if self.key.startswith(METRIC):
            query = "select run_id, last_value as value from metric_summary where name = ?"
            return query, [self.name]
        if self.key.startswith(PARAMETER):
            pointer = "/" + self.name.replace("~", "~0").replace("/", "~1")
            return "select run_id, json_extract_string(params, ?) as value from runs", [pointer]
        return f"select run_id, {self.key} as value from {COLUMNS[self.key]}", []


def parameter_fields(connection: Connection, experiment: str = "") -> list[Field]:
    query = """
        select distinct unnest(json_keys(params)) as name from runs
        where $1 in ('', experiment) order by name
    """
    return [Field(PARAMETER + name) for name in fetch_column(connection, query, [experiment])]


def with_results(connection: Connection, runs: Sequence[Row]) -> list[Row]:
    """Rows of `runs`, each with a value under the key of every field that it has."""
    ids = [run["run_id"] for run in runs]
    of_these = "where run_id in (select unnest(?::varchar[]))"
    found: dict[str, Row] = defaultdict(dict)
    for view in ("step_summary", "epoch_summary"):
        columns = ", ".join(name for name, source in RESULTS.items() if source == view)
        for row in fetch_rows(
            connection, f"select run_id, {columns} from {view} {of_these}", [ids]
        ):
            found[row["run_id"]] |= row
    query = f"select run_id, name, last_value from metric_summary {of_these}"
    for run_id, name, value in connection.execute(query, [ids]).fetchall():
        found[run_id][METRIC + name] = value
    return [
        run
        | found[run["run_id"]]
        | {PARAMETER + name: value for name, value in json.loads(run["params"] or "{}").items()}
        for run in runs
    ]


def telling_fields(runs: Sequence[Row], prefix: str) -> list[Field]:
    """The parameters or metrics of these runs. Those that most runs have and differ in lead."""
    values: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        for key, value in run.items():
            if key.startswith(prefix) and value is not None:
                values[key].append(repr(value))

    def rank(key: str) -> tuple[Any, ...]:
        return len(set(values[key])) == 1, -len(values[key]), metric_rank(key), key

    return [Field(key) for key in sorted(values, key=rank)]


def metric_rank(name: str) -> tuple[int, int]:
    """Losses, then scores, then the rest."""
    words = ("loss", "acc", "perplexity", "score")
    first = next((i for i, word in enumerate(words) if word in name.lower()), len(words))
    return first, len(name) if first < len(words) else 0
