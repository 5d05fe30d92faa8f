"""Finding the run that a requeued job or a restarted launcher was logging to."""

import json
import os
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tracker.sharing import make_folder, share

FOLDER = "jobs"


@dataclass(frozen=True)
class JobRuns:
    """The runs that one job has started, as a small file for each launch of each."""

    folder: Path
    # How often Slurm and torchrun have restarted it.
    restarts: tuple[int, int]

    def unfinished(self, params_digest: str) -> str | None:
        """The run to continue: that with these parameters, else the only one that was cut short."""
        latest = {}
        for path in sorted(self.folder.glob("*.json")) if any(self.restarts) else ():
            with suppress(OSError, ValueError):
                note = json.loads(path.read_text())
                latest[note["run_id"]] = note
        before = [note for note in latest.values() if tuple(note["restarts"]) < self.restarts]
        alike = [note for note in before if note["params"] == params_digest]
        cut_short = [n for n in alike or before if not (self.folder / n["run_id"]).exists()]
        if not cut_short or (cut_short[1:] and not alike):
            return None
        return str(cut_short[-1]["run_id"])

    def note_start(self, run_id: str, params_digest: str) -> None:
        note = {"run_id": run_id, "params": params_digest, "restarts": self.restarts}
        path = make_folder(self.folder) / f"{time.time_ns()}.json"
        path.write_text(json.dumps(note))
        share(path)

    def note_finish(self, run_id: str) -> None:
        with suppress(OSError):
            (self.folder / run_id).touch()


def restart_counts() -> tuple[int, int]:
    counts = (
        os.environ.get(name, "") for name in ("SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT")
    )
    slurm, torchrun = (int(count) if count.isdecimal() else 0 for count in counts)
    return slurm, torchrun


def lasting_job() -> tuple[str, ...] | None:
    """What names this job from one restart to the next, if anything restarts it."""
    if job_id := os.environ.get("SLURM_JOB_ID"):
        return "slurm", os.environ.get("SLURM_CLUSTER_NAME", ""), job_id
    if (elastic := os.environ.get("TORCHELASTIC_RUN_ID")) is None:
        return None
    if elastic != "none":
        return "torchrun", elastic
    address, port = (os.environ.get(name, "") for name in ("MASTER_ADDR", "MASTER_PORT"))
    is_local = address in ("localhost", "127.0.0.1", "::1")
    return (
        ("torchrun", socket.gethostname(), str(os.getppid()))
        if is_local
        else ("torchrun", address, port)
    )
