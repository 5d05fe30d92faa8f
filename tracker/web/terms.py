"""A comparison in the search box, as SQL. Values are read as the list prints them, or refused."""

import math
import re
from datetime import UTC, datetime
from typing import Any, TypeAlias

from dateutil.relativedelta import relativedelta

from tracker.errors import UsageError
from tracker.reports.units import UNKNOWN
from tracker.store.connections import Connection, fetch_column
from tracker.web.fields import COLUMNS, PARAMETER, Field

# A test of `value`, and what to bind to it.
Test: TypeAlias = tuple[str, list[Any]]

DATE = (
    r"(\d{4})(?:[-/](\d\d?)(?:[-/](\d\d?)"
    r"(?:[T ](\d\d?):(\d\d)(?::(\d\d))?(?: ?UTC|Z)?)?)?)?"
)
SECONDS = {"ns": 1e-9, "µs": 1e-6, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}
NUMBER = r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|[-+]?inf(?:inity)?|nan"
_AMOUNT = re.compile(rf"(?P<before>\$?)(?P<number>{NUMBER}) ?(?P<after>\D*)", re.IGNORECASE)
# By a column's ending: the units that it takes, and an example.
_UNITS: dict[str, tuple[dict[str, float], str]] = {
    "_s": (SECONDS, "a time, such as 90s, 20min or 1.5h"),
    "_usd": ({"$": 1}, "an amount, such as $1.50"),
    "_fraction": ({"%": 0.01}, "a share, such as 50% or 0.5"),
    "": ({}, "a plain number, such as 1000 or 3e-4"),
}
_NUMERIC_COLUMNS = ("version", "ranks", "instance_count", "_s", "_usd", "_fraction")
_AS_NUMBER = "try_cast(value::varchar as double)"
# Other ways in which the list prints a column.
_PRINTED = {
    "experiment": "experiment || '@' || version",
    "instance_type": "instance_count || ' × ' || instance_type",
}


def runs_that_fit(connection: Connection, field: Field, sign: str, text: str) -> Test:
    """A condition on `runs`. `sign` is =, !=, <, <=, > or >=."""
    query, bound = field.query()
    if sign in ("=", "!=") and text.lower() in ("none", "null", UNKNOWN):
        known = f"select run_id from ({query}) where lower(value::varchar) != 'none'"
        return f"run_id {'not ' * (sign == '=')}in ({known})", bound
    if sign in ("=", "!=") and field.key in _PRINTED:
        names = f"[lower({field.key}), lower({_PRINTED[field.key]})]"
        return f"{field.key} is not null and list_contains({names}, lower(?)) {sign} true", [text]
    test, values = _test(connection, field, sign, text)
    return f"run_id in (select run_id from ({query}) where {test})", [*bound, *values]


def _test(connection: Connection, field: Field, sign: str, text: str) -> Test:
    is_column, is_parameter = field.key in COLUMNS, field.key.startswith(PARAMETER)
    if is_column and field.key.endswith("_at"):
        return _date_test(field, sign, text)
    is_text = is_column and not field.key.endswith(_NUMERIC_COLUMNS)
    units, example = next(v for end, v in _UNITS.items() if (field.key * is_column).endswith(end))
    number = None if is_text else _number(text, units)
    if number is not None:
        return _number_test(connection, field, sign, number)
    if sign in ("=", "!=") and (is_text or is_parameter):
        # A list is stored without the spaces that the page prints.
        return f"lower(value::varchar).replace(', ', ',') {sign} lower(?).replace(', ', ',')", [
            text
        ]
    if is_text:
        raise UsageError(f"{field.name} is text, so compare it with = or !=, not with {sign}.")
    raise UsageError(f"Cannot compare {field.name} with {text!r}. Give {example}.")


def _number(text: str, units: dict[str, float]) -> float | None:
    if not (match := _AMOUNT.fullmatch(text)):
        return None
    number, unit = float(match["number"].replace(",", "")), match["before"] + match["after"].lower()
    if not unit:
        # Nobody means a share of 5,000%.
        return None if "%" in units and number > 1 else number
    return number * units[unit] if unit in units else None


def _number_test(connection: Connection, field: Field, sign: str, number: float) -> Test:
    if sign not in ("=", "!="):
        if math.isnan(number):
            raise UsageError(f"NaN has no order. Write {field.name}=nan or {field.name}!=nan.")
        return f"{_AS_NUMBER}.nullif('nan') {sign} ?", [number]
    equals = [number]
    if math.isfinite(number) and not field.key.startswith(PARAMETER):
        # The list rounds, so whatever it prints the same counts as equal.
        query, bound = field.query()
        near = f"select distinct value::double from ({query}) where abs(value - ?) <= ?"
        found = fetch_column(connection, near, [*bound, number, abs(number) / 10])
        equals += [value for value in found if field.cell(value) == field.cell(number)]
    is_equal = f"coalesce(list_contains(?::double[], {_AS_NUMBER}), false)"
    return f"value is not null and {is_equal} {sign} true", [equals]


def _date_test(field: Field, sign: str, text: str) -> Test:
    """A date covers its whole year, month, day or minute."""
    match = re.fullmatch(DATE, text.removeprefix("≈").strip(), re.IGNORECASE)
    parts = [int(part) for part in match.groups() if part] if match else []
    try:
        year, month, day, hour, minute, second = parts + [0, 1, 1, 0, 0, 0][len(parts) :]
        start = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
        unit = ("years", "months", "days", "hours", "minutes", "seconds")[len(parts) - 1]
        end = start + relativedelta(**{unit: 1})  # type: ignore[arg-type]
    except ValueError:
        raise UsageError(
            f"Cannot compare {field.name} with {text!r}. "
            "Give a date in UTC, such as 2026, 2026-03, 2026-03-14 or 2026-03-14 09:30."
        ) from None
    tests: dict[str, Test] = {
        "=": ("value >= ? and value < ?", [start, end]),
        "!=": ("(value < ? or value >= ?)", [start, end]),
        "<": ("value < ?", [start]),
        "<=": ("value < ?", [end]),
        ">": ("value >= ?", [end]),
        ">=": ("value >= ?", [start]),
    }
    return tests[sign]
