"""Real processes, killed, starved of space and racing each other."""

import itertools
import resource
import shutil
import signal
import subprocess
import sys

import duckdb
import pytest

import tracker
from tests.samples import epoch_log, pipeline_trace
from tests.store.test_schema import SECOND_MIGRATION
from tracker.store import schema

# Every change that a reader could see is a rename, a commit or a removal between two of these.
KILLED_AT = """
import os, pathlib, signal, sys
from tracker.cli import main
from tracker.store import schema

fatal, schema.MIGRATIONS, *arguments = int(sys.argv[1]), pathlib.Path(sys.argv[2]), *sys.argv[3:]

def counted(step):
    def call(*args, **options):
        global fatal
        fatal -= 1
        if fatal < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return step(*args, **options)
    return call

for name in ("replace", "touch", "unlink"):
    setattr(pathlib.Path, name, counted(getattr(pathlib.Path, name)))
main(arguments)
"""


def command(warehouse, *arguments):
    # No bytecode: a limit on file size would cut it short.
    return [sys.executable, "-B", "-m", "tracker", "--warehouse", warehouse, *arguments]


def killed_at_each_stage(original, tmp_path, *arguments):
    """Copies of the warehouse, as the command left them when it was killed later and later."""
    for stage in itertools.count():
        copy = shutil.copytree(original.path, tmp_path / f"killed-{stage}", symlinks=True)
        line = [sys.executable, "-c", KILLED_AT, str(stage), schema.MIGRATIONS]
        done = subprocess.run([*line, "--warehouse", copy, *arguments], capture_output=True)
        if done.returncode == 0:
            assert stage > 3
            return
        assert done.returncode == -signal.SIGKILL, done.stderr
        yield tracker.open(copy)


def spans_by_run(warehouse):
    query = "select run, count(name) from runs left join spans using (run_id, run) group by run"
    return dict(warehouse.sql(query).to_numpy().tolist())


def assert_sound(warehouse):
    assert "problem" not in set(warehouse.check(clean=True).kind)
    assert warehouse.check().empty


def test_kill_at_every_stage_of_an_ingest(warehouse, tmp_path):
    warehouse.ingest(pipeline_trace(tmp_path / "in", world=1, steps=1), run="job")
    pipeline_trace(tmp_path / "in", world=1, steps=2)
    seen = set()

    for survivor in killed_at_each_stage(warehouse, tmp_path, "ingest", tmp_path / "in"):
        seen.add(spans_by_run(survivor)["job"])
        survivor.ingest(tmp_path / "in")
        assert spans_by_run(survivor) == {"job": 6}
        assert_sound(survivor)

    assert seen == {3, 6}


def test_kill_at_every_stage_of_an_upgrade(warehouse, tmp_path, monkeypatch):
    warehouse.ingest(epoch_log(tmp_path / "a.txt"))
    migrations = shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations")
    second = SECOND_MIGRATION.format(previous=schema.revisions()[-1], then="pass")
    (migrations / "versions/9000_colour.py").write_text(second)
    monkeypatch.setattr(schema, "MIGRATIONS", migrations)

    for survivor in killed_at_each_stage(warehouse, tmp_path, "runs"):
        assert survivor.sql("select name, colour from store.runs").name.tolist() == ["a"]


@pytest.mark.parametrize("largest_file", [100, 3_000, 500_000])
def test_a_disk_that_takes_no_more(warehouse, tmp_path, largest_file):
    warehouse.ingest(epoch_log(tmp_path / "a.txt"))
    traces = pipeline_trace(tmp_path / "in", steps=200)

    done = subprocess.run(
        command(warehouse.path, "ingest", traces, "--run", "job"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file,) * 2),
        capture_output=True,
        text=True,
    )

    assert done.returncode == 1
    assert "free space" in done.stderr
    assert "Traceback" not in done.stderr
    assert spans_by_run(warehouse) in ({"a": 0}, {"a": 0, "job": 1200})
    assert not warehouse.ingest(traces, run="job").failed
    assert spans_by_run(warehouse) == {"a": 0, "job": 1200}
    assert_sound(warehouse)


def test_eight_writers_with_readers_and_a_backup(warehouse, store, tmp_path):
    warehouse.ingest(epoch_log(tmp_path / "first.txt"))
    common = epoch_log(tmp_path / "common.txt")
    owns = [pipeline_trace(tmp_path / f"{n}", forward_us=1000 + n) for n in range(8)]
    writers = [subprocess.Popen(command(warehouse.path, "ingest", own, common)) for own in owns]
    readers = [subprocess.Popen(command(warehouse.path, "sql", "from spans")) for _ in range(3)]
    backup = None

    while any(writer.poll() is None for writer in writers):
        counts = spans_by_run(warehouse)
        assert set(counts.values()) <= {0, 12}
        with duckdb.connect(store.layout.link, read_only=True) as client:
            assert client.execute("select count(*) % 12 from spans").fetchall() == [(0,)]
        if backup is None and len(counts) > 2:
            backup = tracker.open(warehouse.backup(tmp_path / "backup"))

    assert [process.wait() for process in writers + readers] == [0] * 11
    assert sorted(spans_by_run(warehouse).values()) == [0, 0] + [12] * 8
    assert warehouse.check().empty
    assert backup.check().empty
    assert set(spans_by_run(backup).values()) == {0, 12}
