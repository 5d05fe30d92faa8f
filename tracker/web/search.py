"""Finding one page of runs: the words and comparisons of the search box, as SQL."""

import re
from dataclasses import dataclass
from typing import Any

from tracker.errors import UsageError, did_you_mean
from tracker.records import Row
from tracker.store.connections import Connection, fetch_column, fetch_rows
from tracker.web.fields import COLUMNS, METRIC, PARAMETER, Field

PAGE_RUNS = 50
RUN_COLUMNS = """
    run_id, experiment, version, run, origin, status, started_at, added_at, duration_s, ranks,
    instance_type, instance_count, cost_usd, params, tags, author, cluster
"""

_WORD = r'"[^"]*"|[^\s<>=!]+'
_TERM = re.compile(rf"(?P<name>{_WORD})\s*(?P<sign>[<>!=]=|[<>=])\s*(?P<value>{_WORD})|{_WORD}|\S+")
_TEXT_OF_RUN = """lower(concat_ws(
    ' ', experiment || '@' || version || '/' || run, tags::varchar, note, params::varchar,
    author, cluster, instance_type, status
))"""


@dataclass(frozen=True)
class Search:
    text: str = ""
    experiment: str = ""
    status: str = ""
    origin: str = ""
    sort: str = "added_at"
    descending: bool = True
    page: int = 1


@dataclass(frozen=True)
class Found:
    runs: list[Row]
    total: int
    page: int
    # What the search compared, which the list should show.
    compared: list[Field]

    @property
    def pages(self) -> int:
        return max(-(-self.total // PAGE_RUNS), 1)


def find_runs(connection: Connection, search: Search, known: list[Field]) -> Found:
    """`known` are the parameters and metrics that a bare name in the search may mean."""
    conditions, values, compared = _conditions(search, known)
    sorted_by, sort_values = Field(search.sort).query()
    direction = "desc nulls last" if search.descending else "asc nulls last"
    ids = fetch_column(
        connection,
        f"""select run_id from runs left join ({sorted_by}) as sorted_by using (run_id)
        where {" and ".join(conditions)}
        order by
            try_cast(sorted_by.value::varchar as double).nullif('nan') {direction},
            sorted_by.value {direction}, experiment, version, run""",
        [*sort_values, *values],
    )
    page = max(min(search.page, -(-len(ids) // PAGE_RUNS)), 1)
    shown = ids[(page - 1) * PAGE_RUNS : page * PAGE_RUNS]
    return Found(runs_with_ids(connection, shown), len(ids), page, compared)


def runs_with_ids(connection: Connection, run_ids: list[str]) -> list[Row]:
    query = f"select {RUN_COLUMNS} from runs where run_id in (select unnest(?::varchar[]))"
    by_id = {run["run_id"]: run for run in fetch_rows(connection, query, [run_ids])}
    return [by_id[run_id] for run_id in run_ids if run_id in by_id]


def _conditions(search: Search, known: list[Field]) -> tuple[list[str], list[Any], list[Field]]:
    conditions, values, compared = ["true"], [], []
    for column in ("experiment", "status", "origin"):
        if wanted := getattr(search, column):
            conditions.append(f"{column} = ?")
            values.append(wanted)
    for term in _TERM.finditer(search.text):
        if term["sign"]:
            field = _field_called(term["name"].strip('"'), known)
            query, bound = field.query()
            test, value = _comparison(field, term["sign"], term["value"].strip('"'))
            conditions.append(f"run_id in (select run_id from ({query}) where {test})")
            values += [*bound, value]
            compared.append(field)
        else:
            conditions.append(
                f"(contains({_TEXT_OF_RUN}, lower(?)) or starts_with(run_id, lower(?)))"
            )
            values += [term[0].strip('"')] * 2
    return conditions, values, compared


def _comparison(field: Field, sign: str, text: str) -> tuple[str, float | str]:
    """`sign` is one of those that _TERM allows."""
    if field.key in COLUMNS and field.key.endswith("_at"):
        # As far as the date goes, so that `=2026-03` is all of March.
        return f"left(timezone('UTC', value)::varchar, {len(text)}) {sign} ?", text.replace(
            "T", " "
        )
    try:
        return f"try_cast(value::varchar as double).nullif('nan') {sign} ?", float(text)
    except ValueError:
        return f"lower(value::varchar) {sign} lower(?)", text


def _field_called(name: str, known: list[Field]) -> Field:
    if name in COLUMNS or name.startswith((PARAMETER, METRIC)):
        return Field(name)
    fields = [*known, *map(Field, COLUMNS)]
    for fits in (str, str.casefold):
        for field in fields:
            if fits(name) in (fits(field.name), fits(field.label)):
                return field
    hint = did_you_mean(name, [field.name for field in fields])
    raise UsageError(f"No parameter, metric or column is called {name!r}.{hint}")
