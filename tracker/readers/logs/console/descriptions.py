"""The `[[log_formats]]` tables of settings.toml."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from tracker.errors import BadFileError, TrackerError
from tracker.specs import StrictModel, validated


def _compiled(pattern: Any) -> Any:
    try:
        return re.compile(pattern) if isinstance(pattern, str) else pattern
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from None


Pattern = Annotated[re.Pattern[str], BeforeValidator(_compiled)]


class Description(StrictModel):
    name: str = Field(min_length=1)
    patterns: list[Pattern] = Field(min_length=1)
    # A glob that the end of the path must match.
    files: str | None = Field(None, min_length=1)
    time_format: str | None = None
    finished: Pattern | None = None
    failed: Pattern | None = None

    @field_validator("patterns")
    @classmethod
    def _name_their_groups(cls, patterns: list[re.Pattern[str]]) -> list[re.Pattern[str]]:
        if not all(pattern.groupindex for pattern in patterns):
            raise ValueError(r"each pattern needs a named group, like (?P<loss>\S+)")
        return patterns


class _Settings(StrictModel):
    log_formats: list[Description]


def descriptions_in(settings: Mapping[str, Any]) -> list[Description]:
    own = {"log_formats": settings["log_formats"]}
    try:
        return validated(_Settings, own, "The warehouse's settings.toml").log_formats
    except TrackerError as error:
        raise BadFileError(f"{error} Mend that and ingest again.") from error
