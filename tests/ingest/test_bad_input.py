import gzip
import shutil

import pytest

import tracker
from tests.samples import epoch_log, pipeline_trace, written
from tracker import limits
from tracker.errors import BadFileError
from tracker.ingest import staging
from tracker.readers import SourceFile, all_readers


def damaged_gzip(path):
    packed = bytearray(gzip.compress(b'{"traceEvents": []}' * 100))
    packed[10:20] = b"\xff" * 10
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(packed)
    return path


def test_a_bad_file_is_reported_and_recorded_and_the_rest_are_kept(cli, ask, tmp_path):
    epoch_log(tmp_path / "in/good.txt")
    bad = damaged_gzip(tmp_path / "in/bad.json.gz")

    for _ in range(2):
        result = cli("ingest", tmp_path / "in")
        assert result.exit_code == 1
        assert f"{bad}: It cannot be decompressed" in result.stderr

    assert ask("select run, status from sources order by 2") == [
        (None, "failed"),
        ("good", "ingested"),
    ]


def test_success_clears_an_earlier_failure(warehouse, ask, tmp_path):
    path = damaged_gzip(tmp_path / "in/log.txt")
    warehouse.ingest(path)
    warehouse.ingest(epoch_log(path))
    assert ask("select status from sources") == [("ingested",)]
    assert warehouse.check().empty


def test_an_unknown_file_fails_only_when_it_is_named(cli, tmp_path):
    notes = written(tmp_path / "in/notes.txt", "hello\n")
    assert cli("ingest", notes.parent).exit_code == 0
    named = cli("ingest", notes)
    assert named.exit_code == 1
    assert "no format that Tracker reads" in named.stderr


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--timezone", "Mars/Olympus"], "Mars/Olympus"),
        (["--started-at", "01/02/2026"], "does not name one moment"),
        (["--param", "lr"], "KEY=VALUE"),
        (["--instance-count", "0"], "instance count"),
        (["--experiment", " "], "name is empty"),
        (["nowhere/at/all"], "no file or folder"),
    ],
)
def test_a_wrong_call_does_nothing(cli, ask, tmp_path, arguments, advice):
    result = cli("ingest", epoch_log(tmp_path / "a.txt"), *arguments)
    assert (result.exit_code, ask("from runs")) == (2, [])
    assert advice in result.stderr


@pytest.mark.parametrize("odd", ['it\'s "a" $(run)', "[1]*?", "実験 é", "rank=7", "a%s{b}"])
def test_odd_paths_and_names(tmp_path, empty_warehouse, odd):
    folder = shutil.copytree(empty_warehouse, tmp_path / odd / "warehouse", symlinks=True)
    warehouse = tracker.open(folder)
    warehouse.ingest(
        pipeline_trace(tmp_path / odd / odd), experiment=odd, run=odd, params={odd: odd}
    )

    run = warehouse.sql("from runs").iloc[0]
    assert (run.experiment, run.run) == (odd, odd)
    for spans in ("spans where run_id = ?", "spans_of(?)"):
        assert sorted(warehouse.sql(f"from {spans}", [run.run_id])["rank"]) == [0] * 6 + [1] * 6
    assert len(warehouse.export_files(f"{odd}@0/{odd}", tmp_path / odd / "out")) == 2
    assert warehouse.check().empty


def test_rows_match_the_kept_copy_of_a_file_that_changes_while_it_is_read(
    warehouse, ask, tmp_path, monkeypatch
):
    log = epoch_log(tmp_path / "a.txt", [60], total=False)
    original, make_copy = log.read_text(), staging.kept.make_copy

    def copy_then_grow(*arguments):
        copy = make_copy(*arguments)
        epoch_log(log, [60, 60, 60])
        return copy

    monkeypatch.setattr(staging.kept, "make_copy", copy_then_grow)
    warehouse.ingest(log)

    assert ask("select count(*) from epochs") == [(1,)]
    assert warehouse.export_files("a", tmp_path / "out")[0].read_text() == original


def test_each_limit_is_named(tmp_path, monkeypatch):
    def source(content):
        (tmp_path / "file").write_bytes(content)
        return SourceFile(tmp_path / "file", tmp_path / "file", tmp_path)

    for depth in (limits.JSON_DEPTH + 2, 100_000):
        with pytest.raises(BadFileError, match="nested deeper"):
            source(b"[" * depth + b"]" * depth).json()
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 1000)
    with pytest.raises(BadFileError, match="line is longer"):
        list(source(b"x" * 1001).lines())
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 100_000)
    with pytest.raises(BadFileError, match="expands past"):
        list(source(gzip.compress(b"x\n" * 2_000_000)).lines())


PLUGIN = """
from tracker.readers import Reader, Reading
{first_line}
READER = Reader(
    "mine",
    lambda source: source.head_text.split()[9] == "MINE",
    lambda source: [Reading("log", tables={{"metrics": [{row}]}})],
)
"""


@pytest.mark.parametrize(
    ("first_line", "row", "message"),
    [
        ("import not_installed", "", "cannot be loaded"),
        ("", "dict(name='loss', vaule=1.0)", "unknown column, 'vaule'. Did you mean 'value'?"),
        ("", "dict(name='loss', step='first')", "the value 'first' for its column 'step'"),
        ("", "dict(value=1.0)", "the value None for its column 'name'"),
    ],
)
def test_a_faulty_reader_fails_only_its_own_files(
    cli, ask, tmp_path, monkeypatch, request, first_line, row, message
):
    module = f"reader_{abs(hash(message))}"
    written(tmp_path / f"site/{module}.py", PLUGIN.format(first_line=first_line, row=row))
    written(tmp_path / "site/mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    written(
        tmp_path / "site/mine-1.dist-info/entry_points.txt",
        f"[tracker.readers]\nmine = {module}:READER\n",
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    all_readers.cache_clear()
    request.addfinalizer(all_readers.cache_clear)
    written(tmp_path / "in/own.dat", "MINE " * 10)
    written(tmp_path / "in/good.txt", "Batch size: 4\nEpoch 1: 0:01:00\n")

    assert message in cli("ingest", tmp_path / "in").stderr
    assert ask("select run from runs") == [("good",)]


def test_a_folder_that_gives_no_run_names_what_was_skipped(cli, tmp_path):
    said = cli("ingest", written(tmp_path / "in/job.out", "hello\n").parent).stderr
    assert "No run was found" in said
    assert "job.out" in said
