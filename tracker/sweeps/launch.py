"""What the warehouse remembers of a run under way, so that a later call can pick it up."""

import hashlib
import uuid
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from tracker.store import Store
from tracker.store.durable import move_into_place
from tracker.sweeps.points import Point


class EarlierFile(BaseModel):
    """A file that lay where the run's files are collected from, before the run."""

    bytes: int
    modified_ns: int
    sha256: str | None = None


class Launch(BaseModel):
    experiment: str
    spec: dict[str, Any]
    point: Point
    # Empty for a run on this machine.
    hosts: list[str]
    spec_folder: Path
    called_from: Path = Field(default_factory=Path.cwd)
    ssh_config: Path | None = None
    run_id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    stage: Literal["new", "installed", "stored", "closed"] = "new"
    # These two are by host's number, then by path.
    earlier: dict[int, dict[str, EarlierFile]] = {}
    stored_sha256: dict[int, dict[str, str]] = {}
    # The checksums of its stored files, by their names within the run.
    stored_names: dict[str, str] = {}
    # Whether all that the spec names was found, copied and verified.
    is_complete: bool = False
    warnings: list[str] = []
    problems: list[str] = []

    def save(self, store: Store) -> None:
        draft = self.folder(store) / "launch.draft"
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(self.model_dump_json(by_alias=True), encoding="utf-8")
        move_into_place([(draft, draft.with_suffix(".json"))])

    def folder(self, store: Store) -> Path:
        """Holds this record, and copies of the run's files until they are stored."""
        return experiment_folder(store, self.experiment) / self.run_id


def experiment_folder(store: Store, experiment: str) -> Path:
    return store.root / "sweeps" / hashlib.sha256(experiment.encode()).hexdigest()[:16]


def saved_launches(store: Store, experiment: str) -> list[Launch]:
    files = sorted(experiment_folder(store, experiment).glob("*/launch.json"))
    return [Launch.model_validate_json(file.read_bytes()) for file in files]
