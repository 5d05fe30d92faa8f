import subprocess
import sys
import textwrap

import pytest

from tracker.live import launch


@pytest.fixture(autouse=True)
def outside_any_job(no_settings_from_outside, monkeypatch, warehouse, tmp_path):
    for launcher in launch.LAUNCHERS:
        for name in (launcher.rank, launcher.world_size, *launcher.job, *launch.SCHEDULER_JOBS):
            monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TRACKER_WAREHOUSE", str(warehouse.path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ask(warehouse):
    """A query's rows as tuples, once the journals are taken in."""
    return lambda query: list(warehouse._store().table(query).rows)


@pytest.fixture
def script():
    """Starts Python on some code. It can wait with input(), and speak with print()."""
    started = []

    def start(code):
        command = [sys.executable, "-uc", "import tracker\n" + textwrap.dedent(code)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen(command, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
