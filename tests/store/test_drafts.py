import subprocess
import sys

import pytest

from tests.samples import epoch_log
from tracker import TrackerError

CLIENT = """
import duckdb, sys
connection = duckdb.connect(sys.argv[1])
connection.execute(sys.argv[2])
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def client(store):
    """Starts a process that runs a statement on the private database, and keeps that open."""
    processes = []

    def start(statement):
        command = [sys.executable, "-c", CLIENT, store.layout.database, statement]
        processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert processes[-1].stdout.readline()
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def test_no_write_touches_the_file_that_a_kill_would_leave(warehouse, store, ask, tmp_path):
    warehouse.ingest(epoch_log(tmp_path / "a.txt"))
    for write in (
        lambda: warehouse.ingest(epoch_log(tmp_path / "b.txt"), experiment="other"),
        lambda: warehouse.edit("a", name="renamed"),
        lambda: warehouse.delete("b"),
    ):
        before = store.layout.database.read_bytes()
        with store.layout.database.open("rb") as earlier:
            write()
            assert earlier.read() == before

    assert ask("select run from runs") == [("renamed",)]
    assert warehouse.check().empty


def test_a_log_that_a_killed_writer_left_is_replayed_once(warehouse, store, ask, client, tmp_path):
    warehouse.ingest(epoch_log(tmp_path / "a.txt"))
    writer = client("update store.runs set name = name || '!'")
    writer.kill()
    writer.wait()
    log = store.root / "private.duckdb.wal"
    assert log.exists()

    store.republish()
    store.republish()

    assert ask("select run from runs") == [("a!",)]
    assert not log.exists()


def test_the_database_is_not_replaced_under_another_writer(warehouse, client, tmp_path):
    warehouse.ingest(epoch_log(tmp_path / "a.txt"))
    client("select 1")
    with pytest.raises(TrackerError, match=r"Another program has .*private\.duckdb open"):
        warehouse.edit("a", name="renamed")


def test_a_torn_database_is_named_with_the_way_back(warehouse, store, ask, tmp_path):
    warehouse.ingest(epoch_log(tmp_path / "a.txt"))
    headers = store.layout.database.read_bytes()[: 3 * 4096]
    store.layout.database.write_bytes(headers.ljust(store.layout.database.stat().st_size, b"x"))

    with pytest.raises(TrackerError, match="`tracker check` looks for damage"):
        warehouse.edit("a", name="renamed")
    assert "over it" in warehouse.check().message[0]

    store.layout.database.write_bytes(store.layout.link.read_bytes())
    warehouse.edit("a", name="renamed")
    assert ask("select run from runs") == [("renamed",)]
