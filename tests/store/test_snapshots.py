import json
import shutil
import subprocess
import sys

import duckdb
import pytest

import tracker
from tests.samples import epoch_log, pipeline_trace, written
from tracker.store.inserts import run_tables
from tracker.store.sql_files import RUN_COLUMNS, sql_files

PUBLIC_VIEWS = [file.name for file in sql_files("views") if file.is_public]


def test_a_plain_client_reads_every_view_and_does_not_stop_an_ingest(
    warehouse, store, tmp_path, monkeypatch
):
    warehouse.ingest(pipeline_trace(tmp_path / "in"))
    monkeypatch.chdir("/")
    with duckdb.connect(store.layout.link, read_only=True) as client:
        for steps in (3, 4, 5):
            warehouse.ingest(pipeline_trace(tmp_path / "in", steps=steps))

        counts = {view: len(client.execute(f"from {view}").fetchall()) for view in PUBLIC_VIEWS}

        assert (counts["runs"], counts["spans"]) == (1, 12)
        assert len(warehouse.sql("from spans")) == 30
    assert len(list(store.layout.snapshots.iterdir())) == 2


def test_every_public_column_is_documented_in_the_database(ask):
    columns = ask(
        "select table_name, column_name, comment from duckdb_columns() where schema_name = 'main'"
    )
    assert [c[:2] for c in columns if c[0] in PUBLIC_VIEWS and not c[2]] == []
    for file in sql_files("views"):
        names = [name for view, name, _ in columns if view == file.name]
        assert names, f"{file.name} was not created"
        assert set(file.columns) <= set(names), file.name
        if file.is_public:
            assert file.description.startswith("One row per"), file.name
            assert "run_id" not in names or names[:4] == list(RUN_COLUMNS), file.name


@pytest.mark.parametrize("keep_links", [True, False])
def test_a_moved_warehouse_is_repointed_by_a_query(warehouse, tmp_path, keep_links):
    warehouse.ingest(pipeline_trace(tmp_path / "in"))
    moved = shutil.copytree(warehouse.path, tmp_path / "moved", symlinks=keep_links)
    shutil.rmtree(warehouse.path)

    assert len(tracker.open(moved).sql("from spans")) == 12


def test_a_client_that_holds_the_snapshot_for_writing_changes_nothing(warehouse, store, tmp_path):
    warehouse.ingest(epoch_log(tmp_path / "a.txt"))
    store.layout.link.chmod(0o644)
    hold = (
        "import duckdb, sys; client = duckdb.connect(sys.argv[1]);"
        "client.execute('delete from store.runs'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, store.layout.link], **pipes) as client:
        client.stdout.readline()
        assert list(warehouse.sql("from runs").run) == ["a"]
        warehouse.ingest(epoch_log(tmp_path / "b.txt"))
        client.kill()
    assert len(warehouse.sql("from runs")) == 2


def test_the_user_s_views_are_published_and_a_broken_one_is_named(cli, warehouse, tmp_path):
    warehouse.ingest(epoch_log(tmp_path / "a.txt"))
    written(warehouse.path / "views/a_slow.sql", "from minutes where minutes > 2;\n")
    written(warehouse.path / "views/minutes.sql", "select duration_s / 60 as minutes from runs")
    written(warehouse.path / "views/broken.sql", "select nothing from runs")
    written(warehouse.path / "views/runs.sql", "delete from store.runs")

    result = cli("sql", "from a_slow", "--format", "csv")

    assert result.stdout == "minutes\n3.0\n"
    assert "broken.sql is left out" in result.stderr
    assert "runs.sql is left out" in result.stderr


def test_a_question_about_one_run_reads_no_other_run_s_files(warehouse, ask, tmp_path):
    for name in "ab":
        warehouse.ingest(pipeline_trace(tmp_path / name), experiment=name)
    (wanted,), (other,) = ask("select run_id from runs order by experiment")
    for path in (warehouse.path / "spans" / other).iterdir():
        path.write_text("damaged")

    assert ask("select count(*) from spans where run_id = ?", wanted) == [(12,)]
    assert ask("select count(*) from spans where experiment = 'a'") == [(12,)]
    assert ask("select count(*) from spans_of(?)", wanted) == [(12,)]
    assert ask("select count(*) from rank_utilisation") == [(4,)]


def test_a_missing_parquet_file_is_an_error_not_fewer_rows(warehouse, ask, tmp_path):
    warehouse.ingest(pipeline_trace(tmp_path / "in"))
    next(warehouse.path.glob("spans/*/*")).unlink()
    ((run_id,),) = ask("select run_id from runs")
    for query in ("from spans where run_id = ?", "from spans_of(?)"):
        with pytest.raises(tracker.TrackerError, match="tracker check"):
            warehouse.sql(query, [run_id])


def test_asking_a_missing_warehouse_creates_nothing(tmp_path):
    assert tracker.open(tmp_path / "none").sql("from runs").empty
    assert not (tmp_path / "none").exists()


def test_spans_stream_through_their_joins_however_many_files_there_are(warehouse, store, tmp_path):
    warehouse.ingest(pipeline_trace(tmp_path / "in"))
    with pytest.raises(InterruptedError), store.writing() as connection:
        for table in run_tables(connection):
            connection.execute(
                f"insert into store.{table} select t.* replace (md5(i::text) as run_id) "
                f"from store.{table} as t, range(10000) as copies(i)"
            )
        ((_, plan),) = connection.execute("explain (format json) from spans").fetchall()
        raise InterruptedError  # those runs have no files, so they must not be committed

    # A join streams its first child, and holds its second in memory.
    (operator,) = json.loads(plan)
    while operator["children"]:
        operator = operator["children"][0]
    assert operator["name"].strip().lower().replace(" ", "_") == "read_parquet"
