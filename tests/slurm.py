"""A real Slurm on loopback, from a temporary folder: munged, slurmctld and a slurmd for each node.

Import the fixtures into a conftest.py: `from tests.slurm import running_slurm, slurm`.
"""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.sshd import free_port

NODES = ["n1", "n2"]


def find(program):
    return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")


def eventually(ask, patience_s=90):
    """The first true answer."""
    deadline = time.monotonic() + patience_s
    while not (answer := ask()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return answer


class Slurm:
    """Partition `lab` has the nodes n1 and n2, each with two stand-in GPUs."""

    def __init__(self, folder, settings=""):
        self.folder, self.conf = folder, folder / "slurm.conf"
        self.conf.write_text(self._settings() + settings)
        devices = [folder / f"gpu{number}" for number in range(2)]
        for device, target in zip(devices, ["/dev/null", "/dev/zero"], strict=True):
            device.symlink_to(target)
        (folder / "gres.conf").write_text(
            "".join(f"Name=gpu Type=a100 File={d}\n" for d in devices)
        )
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        # Without it, Slurm's programs would ask DNS for a controller.
        self._env = os.environ | {"SLURM_CONF": str(self.conf)}
        self._daemons = {}

    def _settings(self):
        host, user, folder = socket.gethostname().partition(".")[0], getpass.getuser(), self.folder
        nodes = [
            f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()} CPUs=8 "
            "Gres=gpu:a100:2"
            for node in NODES
        ]
        lines = f"""ClusterName=test SlurmctldHost={host}(127.0.0.1) SlurmctldPort={free_port()}
            CommunicationParameters=NoInAddrAny,NoCtldInAddrAny SlurmUser={user} SlurmdUser={user}
            AuthInfo=socket={folder}/munge,cred_expire=5 StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/spool-%n SlurmdPidFile={folder}/%n.pid
            SlurmctldPidFile={folder}/controller.pid ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none SelectType=select/cons_tres SlurmdParameters=config_overrides
            SelectTypeParameters=CR_CPU
            MpiDefault=none GresTypes=gpu MessageTimeout=4 ReturnToService=2 MailProg=/bin/true
            SchedulerParameters=batch_sched_delay=0,sched_interval=1""".split()
        return "\n".join([*lines, *nodes, "PartitionName=lab Nodes=ALL Default=YES State=UP\n"])

    def start(self):
        files = {"key-file": "key", "socket": "munge", "pid-file": "munge.pid", "seed-file": "seed"}
        self.spawn(
            "munge", "munged", "-F", "-f", *(f"--{k}={self.folder / v}" for k, v in files.items())
        )
        eventually((self.folder / "munge").exists)
        self.start_controller()
        for node in NODES:
            self.spawn(node, "slurmd", "-D", "-N", node)
        eventually(lambda: self.run("sinfo", "-h", "-o", "%t %D", check=False) == "idle 2")

    def spawn(self, name, program, *arguments):
        with (self.folder / f"{name}.log").open("a") as log:
            self._daemons[name] = subprocess.Popen(
                [find(program), *arguments], env=self._env, stdout=log, stderr=log
            )

    def start_controller(self):
        self.spawn("controller", "slurmctld", "-D")

    def stop_controller(self):
        self._end("controller")

    def run(self, *command, check=True):
        done = subprocess.run(command, env=self._env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def jobs(self, states="pending,running,completing"):
        return self.run("squeue", "-h", "-t", states, "-o", "%i").split()

    def empty_queue(self):
        if "controller" not in self._daemons:
            self.start_controller()
        self.run("scontrol", "update", "PartitionName=lab", "State=UP")
        self.run("scancel", "--partition=lab")
        eventually(lambda: not self.jobs())

    def stop(self):
        for name in reversed(list(self._daemons)):
            self._end(name)

    def _end(self, name):
        daemon = self._daemons.pop(name)
        daemon.terminate()
        try:
            daemon.wait(20)
        except subprocess.TimeoutExpired:
            daemon.kill()
            daemon.wait()


@contextmanager
def serving(settings=""):
    if not all(map(find, ["munged", "slurmctld", "slurmd", "sbatch"])):
        reason = "needs Slurm (on Debian: apt-get install slurmctld slurmd slurm-client munge)"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    # Not under pytest's folder, whose path is too long for a socket's.
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        cluster = Slurm(Path(folder), settings)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()


@pytest.fixture(scope="module")
def running_slurm():
    with serving() as cluster:
        yield cluster


@pytest.fixture
def slurm(running_slurm, monkeypatch):
    """The cluster, with an empty queue. SLURM_CONF leads this process and its children to it."""
    monkeypatch.setenv("SLURM_CONF", str(running_slurm.conf))
    yield running_slurm
    running_slurm.empty_queue()
