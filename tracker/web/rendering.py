"""The templates, and the scripts and styles that pages load."""

import json
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tracker.results import plain

STATIC = Path(__file__).parent / "static"


def plotly_script() -> Path:
    return Path(str(files("plotly") / "package_data" / "plotly.min.js"))


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def as_json(value: Any, **_: Any) -> str:
    return json.dumps(plain(value), separators=(",", ":"))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_function"] = as_json
    environment.filters["kind"] = lambda block: type(block).__name__.lower()
    environment.globals |= {"is_report": False, "tab": ""}
    return environment
