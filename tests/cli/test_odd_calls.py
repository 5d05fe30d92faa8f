import signal
import subprocess
import sys

import duckdb
import pytest

from tests.samples import epoch_log, pipeline_trace

NOT_UTF8 = b"caf\xe9".decode(errors="surrogateescape")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ingest", ".", "--experiment", NOT_UTF8], "not valid UTF-8"),
        (["ingest", ".", "--warehouse", NOT_UTF8], "not valid UTF-8"),
        (["ingest", ".", "--started-at", "0206-03-01"], "Check the year"),
        (["ingest", ""], "is empty"),
        (["show", NOT_UTF8], "not valid UTF-8"),
        (["sql", f"select '{NOT_UTF8}'"], "not valid UTF-8"),
    ],
)
def test_a_wrong_call_names_its_cause(cli, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    result = cli(*arguments)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_query_may_start_with_a_comment(cli):
    assert cli("sql", "-- the answer\nselect 42 as n", "--format", "csv").stdout == "n\n42\n"


@pytest.mark.parametrize(
    ("fault", "kept"), [(duckdb.OutOfRangeException, [("a",)]), (duckdb.OutOfMemoryException, [])]
)
def test_only_a_fault_of_the_machine_stops_the_other_runs(
    cli, ask, tmp_path, monkeypatch, fault, kept
):
    def summarise(*_):
        raise fault("too much")

    monkeypatch.setattr("tracker.store.summaries.summarise", summarise)
    result = cli("ingest", pipeline_trace(tmp_path / "in"), epoch_log(tmp_path / "a.txt"))

    assert result.exit_code == 1
    assert "too much" in result.stderr
    assert ask("select run from runs") == kept


def test_ctrl_c_ends_a_query_that_would_run_for_hours(tmp_path):
    line = [sys.executable, "-m", "tracker", "--warehouse", tmp_path / "none", "sql"]
    query = "select sum(hash(i)) from range(1_000_000_000_000) as numbers(i)"
    with subprocess.Popen([*line, query], stderr=subprocess.PIPE) as process:
        try:
            assert b"no warehouse" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) == -signal.SIGINT
        finally:
            process.kill()
