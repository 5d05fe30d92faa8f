"""Real processes, killed, starved of space and racing each other."""

import errno
import resource
import shutil
import subprocess
import sys
import time

import duckdb
import pytest

import tracker
from tests.samples import epoch_log, pipeline_trace
from tests.store.test_frozen import unpacked
from tests.store.test_schema import SECOND_MIGRATION
from tracker.store import schema

# Runs a command on one copy of a warehouse after another, killing it one step later each time,
# until it gets through. Every change that a reader could see is a rename, a commit or a removal
# between two of these steps. Forking spares each victim the imports.
KILLER = """
import itertools, os, pathlib, shutil, signal, sys
import alembic.command, tracker.ingest.pipeline, tracker.store.dialect, tracker.store.summaries
from tracker.cli import main
from tracker.readers import all_readers
from tracker.store import schema

original, migrations, *arguments = sys.argv[1:]
schema.MIGRATIONS = pathlib.Path(migrations)
all_readers()

def counted(step):
    def call(path, *args, **options):
        is_tidying = step.__name__ == "unlink" and ("staging" in path.parts or not path.exists())
        if not is_tidying and next(steps) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return step(path, *args, **options)
    return call

for name in ("replace", "touch", "unlink"):
    setattr(pathlib.Path, name, counted(getattr(pathlib.Path, name)))

shutil.copytree(original, f"{original}-before", symlinks=True)
for fatal in itertools.count():
    if not (victim := os.fork()):
        steps = itertools.count()
        main(["--warehouse", original, *arguments])
    if (status := os.waitstatus_to_exitcode(os.waitpid(victim, 0)[1])) != -signal.SIGKILL:
        sys.exit(status)
    os.rename(original, f"{original}-killed-{fatal}")
    shutil.copytree(f"{original}-before", original, symlinks=True)
"""


def command(warehouse, *arguments):
    # No bytecode: a limit on file size would cut it short.
    return [sys.executable, "-B", "-m", "tracker", "--warehouse", warehouse, *arguments]


def killed_at_each_stage(warehouse, *arguments):
    """The warehouse, as the command left it each time that it was killed."""
    line = [sys.executable, "-c", KILLER, warehouse.path, schema.MIGRATIONS, *arguments]
    subprocess.run(line, check=True, timeout=600)
    remains = list(warehouse.path.parent.glob("*-killed-*"))
    assert len(remains) > 3
    for folder in remains:
        shutil.rmtree(warehouse.path)
        yield tracker.open(folder.rename(warehouse.path))


def spans_by_run(warehouse):
    query = "select run, count(name) from runs left join spans using (run_id, run) group by run"
    return dict(warehouse.sql(query).to_numpy().tolist())


def assert_sound(warehouse):
    assert "problem" not in set(warehouse.check(clean=True).kind)
    assert not any(warehouse.path.glob("staging/*"))


def test_kill_at_every_stage_of_an_ingest(warehouse, tmp_path):
    warehouse.ingest(pipeline_trace(tmp_path / "in", world=1, steps=1), run="job")
    pipeline_trace(tmp_path / "in", world=1, steps=2)
    seen = set()

    for survivor in killed_at_each_stage(warehouse, "ingest", tmp_path / "in"):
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

    for survivor in killed_at_each_stage(warehouse, "runs"):
        assert survivor.sql("select name, colour from store.runs").name.tolist() == ["a"]


@pytest.mark.slow
def test_kill_at_every_stage_of_the_upgrade_from_the_first_format(tmp_path):
    warehouse = unpacked("0001", tmp_path)
    with duckdb.connect(warehouse.path / "private.duckdb") as old:
        old.execute(
            "insert into store.metrics by name select run_id, 'm' as name, i as step, i as value "
            "from store.runs, range(120000) as numbers(i) where runs.name = 'log'"
        )

    for survivor in killed_at_each_stage(warehouse, "runs"):
        query = "select count(*), sum(value) from metrics where name = 'm'"
        assert survivor.sql(query, as_frame=False).rows == [(120000, sum(range(120000)))]
        assert_sound(survivor)


@pytest.mark.parametrize("largest_file", [100, 500_000])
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
        time.sleep(0.5)  # or this loop would take a core from the writers

    assert [process.wait() for process in writers + readers] == [0] * 11
    assert sorted(spans_by_run(warehouse).values()) == [0, 0] + [12] * 8
    assert warehouse.check().empty
    backup = backup or tracker.open(warehouse.backup(tmp_path / "backup"))
    assert backup.check().empty
    assert set(spans_by_run(backup).values()) == {0, 12}


def test_a_run_that_a_full_disk_left_unpublished_is_neither_cleaned_away_nor_doubled(
    warehouse, tmp_path, monkeypatch
):
    def no_space(_layout):
        raise OSError(errno.ENOSPC, "No space left on device")

    warehouse.ingest(epoch_log(tmp_path / "a.txt"))
    traces = pipeline_trace(tmp_path / "in")
    with monkeypatch.context() as patch:
        patch.setattr("tracker.store.snapshots.publish", no_space)
        for _ in range(2):
            with pytest.raises(OSError, match="No space"):
                warehouse.ingest(traces, run="job")
        warehouse.check(clean=True)

    assert warehouse.sql("from runs").shape[0] == 2
    assert spans_by_run(warehouse) == {"a": 0, "job": 12}
    assert warehouse.check().empty


def test_missing_parquet_files_do_not_stop_the_commands_that_mend_them(warehouse, tmp_path):
    for name, steps in [("one", 1), ("two", 2)]:
        warehouse.ingest(pipeline_trace(tmp_path / name, world=1, steps=steps), run=name)
    shutil.rmtree(warehouse.path / "spans")
    moved = tracker.open(warehouse.path.rename(tmp_path / "moved"))

    assert list(moved.check().kind) == ["problem"] * 2
    moved.reingest("one")
    moved.delete("two")

    assert spans_by_run(moved) == {"one": 3}


def test_a_read_only_copy_is_read_where_it_lies(warehouse, tmp_path, monkeypatch):
    warehouse.ingest(pipeline_trace(tmp_path / "in"), run="job")
    moved = tracker.open(warehouse.path.rename(tmp_path / "moved"))
    before = sorted(moved.path.rglob("*"))
    monkeypatch.setattr("tracker.store.Store.is_writable", lambda _: False)

    assert spans_by_run(moved) == {"job": 12}
    assert moved.check().empty
    with pytest.raises(tracker.TrackerError, match="cannot be written to"):
        moved.backup(tmp_path / "backup")
    assert sorted(moved.path.rglob("*")) == before


def test_check_finds_a_damaged_private_database(warehouse, store, tmp_path):
    warehouse.ingest(epoch_log(tmp_path / "a.txt"))
    store.layout.database.write_text("damaged")
    assert list(warehouse.check().subject) == [str(store.layout.database)]
