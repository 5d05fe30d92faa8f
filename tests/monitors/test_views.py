import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from pytest import approx

from tests.monitors.files import BOOT_NS, mllog, write_traced_job


def column(store, query):
    return [next(iter(row.values())) for row in store.rows(query)]


@pytest.fixture
def job(tmp_path):
    return tmp_path / "it's a [job]" / "UNET_2GPU_batch4_1workers"


@pytest.mark.parametrize("offset_hours", [-5, 5.5, 13])
def test_a_folder_is_one_run_with_its_monitors_lined_up(cli, store, job, offset_hours):
    start = write_traced_job(job, offset_hours)
    assert "Inferred the time zone UTC" in cli("ingest", job).stderr
    (run,) = store.rows("from runs")
    assert (run["started_at"], run["duration_s"]) == (start, 20)
    assert json.loads(run["params"]) == {"gpus": 2, "batch_size": 4, "workers": 1}
    query = "select gpu_busy_fraction, gpus, cpu_busy_fraction, read_bytes from epoch_utilisation"
    assert [list(row.values()) for row in store.rows(query)] == [
        approx([0.7, 2, 0.25, 10_000]),
        approx([0.7 * 6 / 10, 2, 0.5, 10_000]),
    ]
    first_read = column(store, "select min(started_at) from io_calls where operation = 'read'")
    assert first_read == [start + timedelta(milliseconds=499)]


def test_a_stall_stands_beside_its_read_latency_and_cost(warehouse, store, job):
    start = write_traced_job(job)
    warehouse.set_price("lab", 3600)
    warehouse.ingest(job, instance="lab")
    (stall,) = store.rows("from stalls")
    expected = {
        "started_at": start + timedelta(seconds=12),
        "duration_s": 4,
        "epoch": 2,
        "read_calls": 4,
        "read_bytes": 4000,
        "read_latency_ns": 50e6,
        "run_read_latency_ns": approx((4 * 50e6 + 16 * 1e6) / 20),
        "cost_usd": 4,
    }
    assert {name: stall[name] for name in expected} == expected
    (idle,) = store.rows("from idle_cost")
    assert (idle["basis"], idle["unused_gpus"]) == ("gpu monitor", 1)
    assert idle["idle_fraction"] == approx(1 - 0.7 * 16 / 20)
    assert (idle["unused_gpu_usd"], idle["idle_usd"]) == approx((20 / 3, 20 * 2 / 3 * 0.44))


@pytest.mark.parametrize(
    ("absent", "read_bytes", "written_bytes", "basis"),
    [
        ([], 10_000, 200, "calls"),
        (["trace_read.out"], 3000, 200, "block requests"),
        (["trace_read.out", "trace_bio.out"], 20_480, 10_240, "disk monitor"),
        (["trace_read.out", "trace_bio.out", "iostat.json"], None, None, None),
    ],
)
def test_bytes_come_from_the_best_source_alone(
    warehouse, store, job, absent, read_bytes, written_bytes, basis
):
    write_traced_job(job)
    shutil.copy(job / "iostat.json", job / "second-iostat.json")
    for name in absent:
        for path in job.glob(f"*{name}"):
            path.unlink()
    warehouse.ingest(job)
    rows = store.rows("select read_bytes, written_bytes, read_basis from epoch_utilisation")
    assert [tuple(row.values()) for row in rows] == [(read_bytes, written_bytes, basis)] * 2


def test_calls_in_one_second_are_split_at_the_edge_of_an_epoch(warehouse, store, tmp_path):
    folder = tmp_path / "job"
    folder.mkdir()
    (folder / "train.log").write_text(mllog(datetime(2024, 3, 15, 10, tzinfo=UTC), [1.5, 1.5]))
    rows = [f"{BOOT_NS + ms * 10**6} 10:00:0{ms // 1000} 7 0 {ms} 0 a\n" for ms in (0, 1400, 1600)]
    (folder / "trace_read.out").write_text("".join(rows))
    warehouse.ingest(folder)
    assert column(store, "select read_bytes from epoch_utilisation") == [1400, 1600]


def test_calls_have_no_time_until_their_alignment_arrives(cli, store, job, tmp_path):
    write_traced_job(job)
    (job / "trace_time_align.out").rename(tmp_path / "later")
    assert "time alignment trace" in cli("ingest", job).stderr
    assert store.rows("select count(*) as n, count(started_at) as timed from io_calls") == [
        {"n": 60, "timed": 0}
    ]
    (tmp_path / "later").rename(job / "trace_time_align.out")
    cli("ingest", job)
    assert column(store, "select count(started_at) from io_calls") == [60]


def test_monitors_without_a_log_are_a_run_in_the_given_zone(cli, store, job):
    start = write_traced_job(job, offset_hours=-4)
    (job / "train.log").unlink()
    assert "Warning" not in cli("ingest", job, "--timezone", "America/New_York").stderr
    (run,) = store.rows("from runs")
    assert (run["started_at"], run["duration_s"]) == (start - timedelta(seconds=5), 29)
    assert column(store, "select duration_s from stalls") == [5, 4, 5]
