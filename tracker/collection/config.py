"""tracker.toml."""

import glob
import hashlib
import os
from datetime import date, datetime
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from tracker.errors import TrackerError, UsageError
from tracker.ingest.options import IngestOptions
from tracker.specs import StrictModel, load_toml, validated

DEFAULT_EVERY_S = 300
CRON_ADVICE = 'give minute, hour, day, month and weekday, as in "0 * * * *"'


class Source(StrictModel):
    path: str = Field(min_length=1)
    hosts: list[str] = Field(default_factory=list)
    ssh_config: str | None = None
    every_s: float | None = Field(default=None, ge=1, le=366 * 24 * 3600)
    cron: str | None = None

    # The options of `tracker ingest`.
    experiment: str = "default"
    run: str | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    timezone: str | None = None
    instance: str | None = None
    instance_count: int | None = None
    spot: bool | None = None
    cluster: str | None = None
    started_at: str | None = None
    name_pattern: str | None = None
    prefect: bool = False
    dask: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_command_line_spelling(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        return {key.replace("-", "_"): value for key, value in keys.items()}

    @field_validator("hosts", mode="before")
    @classmethod
    def _accept_one_host(cls, hosts: Any) -> Any:
        return [hosts] if isinstance(hosts, str) else hosts

    @field_validator("started_at", mode="before")
    @classmethod
    def _accept_toml_date(cls, moment: Any) -> Any:
        return moment.isoformat() if isinstance(moment, date | datetime) else moment

    @field_validator("cron")
    @classmethod
    def _check_cron(cls, cron: str | None) -> str | None:
        """Only its shape. `serve` has Prefect check the rest, which is slow to import."""
        if cron is not None and not cron.startswith("@") and len(cron.split()) < 5:
            raise ValueError(CRON_ADVICE)
        return cron

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.cron and self.every_s:
            raise ValueError("give every_s or cron, not both")
        if self.ssh_config and not self.hosts:
            raise ValueError("ssh_config needs hosts")
        try:
            self.options()
        except UsageError as error:
            raise ValueError(str(error)) from None
        return self

    def options(self) -> IngestOptions:
        return IngestOptions(**{key: getattr(self, key) for key in IngestOptions.__annotations__})

    @property
    def label(self) -> str:
        return f"{','.join(self.hosts)}:{self.path}" if self.hosts else self.path

    @property
    def key(self) -> str:
        """Stays the same when the schedule or the other options change."""
        identity = repr((self.path, sorted(self.hosts), self.experiment, self.run))
        return hashlib.sha256(identity.encode()).hexdigest()[:12]


class _Config(StrictModel):
    source: list[Source] = Field(default_factory=list)


def load_sources(config: str | Path) -> list[Source]:
    """Local paths count from the config's folder, wherever the command runs."""
    config = Path(config).expanduser()
    if not config.is_file():
        raise UsageError(
            f"There is no file {config}. Write one with a [[source]] table that gives a path."
        )
    document = load_toml(config)
    if isinstance(document.get("source"), dict):
        document["source"] = [document["source"]]
    sources = validated(_Config, document, config).source
    if not sources:
        raise TrackerError(f"{config} has no sources. Add a [[source]] table that gives a path.")
    folder = config.parent.resolve()
    for source in sources:
        if not source.hosts and not _names_a_host(source.path, folder):
            is_pattern = glob.has_magic(source.path) and not (folder / source.path).exists()
            start = Path(glob.escape(str(folder))) if is_pattern else folder
            source.path = _below(start, source.path)
        if source.ssh_config:
            source.ssh_config = _below(folder, source.ssh_config)
    keys = [source.key for source in sources]
    if twice := next((source for source in sources if keys.count(source.key) > 1), None):
        raise TrackerError(f"{config} lists {twice.label} twice for one experiment. Remove one.")
    return sources


def _names_a_host(path: str, folder: Path) -> bool:
    return ":" in path.split("/")[0] and not (folder / path).exists()


def _below(folder: Path, path: str) -> str:
    return os.path.normpath(folder / Path(path).expanduser())
