"""A Slurm run's folder and scripts, as its login node sees them."""

import math
import shlex
from typing import Any

from tracker.sweeps.host_run import THIS_NODE, HostRun, shipped
from tracker.sweeps.slurm.controller import SQUEUE_FORMAT
from tracker.sweeps.slurm.options import SlurmOptions, slurm_options

# job.sh puts the node's name in its place, as it does for THIS_NODE.
_FIRST_NODE = "TRACKER-FIRST-NODE"


class LoginRun(HostRun):
    """`after` runs here, under the usual supervisor. All else runs in the job, under job.sh."""

    @property
    def options(self) -> SlurmOptions:
        return slurm_options(self._settings.slurm or {}, super().values(0))

    def values(self, rank: int) -> dict[str, Any]:
        known = {"output": self.output, "host": THIS_NODE, "run_id": self._state.run_id}
        return self._state.point.values(rank, **known)

    def uninstall(self) -> None:
        control = shlex.quote(self.control)
        self.machine.run(
            f"rm -rf {control}/attempt[0-9]* {control}/submission[0-9]* {control}/job.settings"
        )
        super().uninstall()

    def _files(self) -> dict[str, str]:
        files = super()._files()
        if "after.sh" in files:
            files["after.sh"] = files["after.sh"].replace(THIS_NODE, self.machine.name)
        timeout_s = self._settings.timeout_s
        settings = {
            "ranks": self._settings.ranks,
            "nodes": self.options.nodes,
            "tracers": " ".join(self._beside_the_command()),
            "timeout_s": math.ceil(timeout_s) if timeout_s else "",
            "squeue_format": SQUEUE_FORMAT,
        }
        text = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in settings.items())
        return files | {"job.sh": shipped("slurm/job.sh"), "job.settings": text}

    def _rank_script(self, rank: int) -> str:
        # A warning of the time limit is for the program, and must not end its shell.
        return "trap : USR1 USR2\n" + super()._rank_script(rank)

    def _rendezvous(self, rank: int) -> tuple[int, str]:
        total = self._settings.ranks
        nodes = min(self.options.nodes, total)
        first_on_node = math.ceil(rank * nodes // total * total / nodes)
        return rank - first_on_node, _FIRST_NODE

    def _monitors_script(self) -> str:
        return self._monitors_arguments(THIS_NODE) + shipped("monitors.sh")
