"""Public monitor files, against values that were worked out without Tracker."""

import json
from datetime import datetime
from statistics import mean

import pytest
from dateutil import parser
from pytest import approx

from tests.monitors.files import MIB, times, values
from tests.support import read_file


def expectations(corpus, kind):
    for path in sorted((corpus / "logs" / kind).glob("*/expected.json")):
        for name, expected in json.loads(path.read_text()).items():
            yield path.parent / name, expected


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


def test_mpstat(corpus, tmp_path):
    for path, expected in expectations(corpus, "mpstat"):
        (reading,) = read_file(path, tmp_path)
        busy = [value for _, value in values(reading, "busy_fraction")]
        assert len(busy) == expected["all_rows"]
        assert 100 - 100 * mean(busy) == approx(expected["mean_idle"], abs=1e-6)
        for position, key in ((0, "first"), (-1, "last")):
            assert times(reading)[position][11:] == f"{parser.parse(expected[key]):%T}"


def test_iostat(corpus, tmp_path):
    for path, expected in expectations(corpus, "iostat"):
        (reading,) = read_file(path, tmp_path)
        for disk, rate in expected["mean_read_MBps"].items():
            rates = [v / MIB for device, v in values(reading, "read_bytes_per_s") if device == disk]
            assert (len(rates), mean(rates)) == (expected["samples"], approx(rate, abs=1e-6))
        assert len(values(reading, "iowait_fraction")) == expected["with_avg_cpu"]
        assert datetime.fromisoformat(times(reading)[0]) == parser.parse(
            expected["first"], ignoretz=True
        )


def test_pmon(corpus, tmp_path):
    folder = corpus / "logs/pmon/prmon"
    for name, cells in expected_in(folder)["rows"].items():
        (reading,) = read_file(folder / name, tmp_path)
        busy = [] if cells[3] == "-" else [("gpu0", int(cells[3]) / 100)]
        assert values(reading, "busy_fraction") == busy
        assert values(reading, "memory_bytes") == [("gpu0", int(cells[9]) * MIB)]


def test_boxed_table(corpus, tmp_path):
    folder = corpus / "logs/smi_table/hstu"
    (reading,) = read_file(folder / "gpu_log.txt", tmp_path)
    assert [100 * v for _, v in values(reading, "busy_fraction")] == approx(
        expected_in(folder)["util"]
    )


@pytest.mark.parametrize("options", [[], ["--timezone", "America/Toronto"]])
def test_traced_experiment(corpus, cli, store, options):
    folder = corpus / "logs/traced_experiment"
    expected = expected_in(folder)
    assert cli("ingest", folder, *options).exit_code == 0
    assert [run["duration_s"] for run in store.rows("from runs")] == [expected["run_s"]]
    epochs = store.rows("from epoch_utilisation")
    for name in ("gpu_busy_fraction", "cpu_busy_fraction", "read_bytes"):
        assert [row[name] for row in epochs] == approx(expected[f"{name}_per_epoch"], abs=1e-4)
    assert sum(row["written_bytes"] for row in epochs) == expected["written_bytes"]


def test_iostat_four_hours_from_its_log(corpus, cli, store):
    assert "UTC-04:00" in cli("ingest", corpus / "logs/iostat/discs-12h").stderr
    assert store.rows("select count(cpu_busy_fraction) as n from epoch_utilisation") == [{"n": 2}]


def test_prices_are_shipped_and_their_files_import(corpus, warehouse, store):
    folder = corpus / "logs/prices"
    expected = expected_in(folder)
    query = "select instance_type, columns('usd|memory|gpus') from instances order by all"
    shipped = store.rows(query)
    hourly = {row["instance_type"]: row["usd_per_hour"] for row in shipped}
    assert hourly.items() >= expected["usd_per_hour"].items()
    counts = [warehouse.import_prices(path) for path in sorted(folder.glob("*.csv"))]
    assert counts == [expected["aws_rows"], expected["gcp_rows"]]
    assert store.rows(query) == shipped
