"""The `[[log_formats]]` tables of settings.toml."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple

from tracker.errors import BadFileError, TrackerError


class Description(NamedTuple):
    name: str
    patterns: list[re.Pattern[str]]
    # A glob that the end of the path must match.
    files: str | None
    time_format: str | None
    finished: re.Pattern[str] | None
    failed: re.Pattern[str] | None


def descriptions_in(settings: Mapping[str, Any]) -> list[Description]:
    if "log_formats" not in settings:
        return []
    from tracker.specs import validated

    own = {"log_formats": settings["log_formats"]}
    try:
        checked = validated(_settings_model(), own, "The warehouse's settings.toml")
    except TrackerError as error:
        raise BadFileError(f"{error} Mend that and ingest again.") from error
    return [Description(**dict(table)) for table in checked.log_formats]


@cache
def _settings_model() -> Any:
    """Built on first use, since pydantic is slow to import and every ingest imports this."""
    from pydantic import AfterValidator, BeforeValidator, Field

    from tracker.specs import StrictModel

    class Table(StrictModel):
        name: str = Field(min_length=1)
        patterns: list[
            Annotated[re.Pattern[str], BeforeValidator(_compiled), AfterValidator(_with_groups)]
        ] = Field(min_length=1)
        files: str | None = Field(None, min_length=1)
        time_format: str | None = None
        finished: Annotated[re.Pattern[str] | None, BeforeValidator(_compiled)] = None
        failed: Annotated[re.Pattern[str] | None, BeforeValidator(_compiled)] = None

    class Settings(StrictModel):
        log_formats: list[Table]

    return Settings


def _compiled(pattern: Any) -> Any:
    try:
        return re.compile(pattern) if isinstance(pattern, str) else pattern
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from None


def _with_groups(pattern: re.Pattern[str]) -> re.Pattern[str]:
    if not pattern.groupindex:
        raise ValueError(r"it needs a named group, like (?P<loss>\S+)")
    return pattern
