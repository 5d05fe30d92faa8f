import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit

from tests.slurm import running_slurm, slurm  # noqa: F401
from tests.sshd import running_sshd, sshd  # noqa: F401


class Lab:
    """Writes specs whose commands run in `work`, sweeps them, and shows what was stored."""

    def __init__(self, folder, warehouse, cli, store, hosts):
        self.work = folder / "it's [my] wörk"
        self.work.mkdir()
        self.spec = folder / "sweep.toml"
        self.hosts, self._warehouse, self._cli, self._store = hosts, warehouse, cli, store
        self.processes = []

    def write(self, **keys):
        defaults = {"name": "study", "directory": str(self.work), "hosts": self.hosts[:1]}
        self.spec.write_text(tomlkit.dumps(defaults | keys))

    def sweep(self, *options, **keys):
        if keys:
            self.write(**keys)
        return self._cli("sweep", self.spec, *options)

    def start(self, on_sigint=signal.SIG_DFL, **keys):
        """Sweeps in a process of its own."""
        self.write(**keys)
        line = [sys.executable, "-m", "tracker", "--warehouse", self._warehouse.path, "sweep"]
        before = signal.signal(signal.SIGINT, on_sigint)  # the child inherits it
        self.processes.append(subprocess.Popen([*line, self.spec], start_new_session=True))
        signal.signal(signal.SIGINT, before)
        return self.processes[-1]

    def runs(self):
        rows = self._store.rows("from store.runs order by started_at")
        return [row | {"params": json.loads(row["params"])} for row in rows]

    def files(self, index=-1):
        run_id = self.runs()[index]["run_id"]
        folder = self.spec.parent / "exported" / run_id
        paths = self._warehouse.export_files(run_id, folder)
        return {str(Path(path).relative_to(folder)): path.read_text() for path in paths}

    def read(self, name):
        return (self.work / name).read_text()


@pytest.fixture(params=["local", "ssh"])
def lab(request, tmp_path, warehouse, cli, store):
    hosts = []
    if request.param == "ssh":
        request.getfixturevalue("sshd")
        hosts = ["node1", "node2"]
    lab = Lab(tmp_path, warehouse, cli, store, hosts)
    yield lab
    (lab.work / "go").touch()
    for process in lab.processes:
        process.kill()
        process.wait()
