import math

import pytest

from tests import samples
from tests.traces.making import profiler_job, span
from tracker.reports import units
from tracker.reports.findings import findings
from tracker.store.writer import save_runs


def findings_of(store, name):
    with store.reading() as connection:
        (run_id,) = connection.execute("select run_id from runs where run = ?", [name]).fetchone()
        return findings(connection, run_id)


def test_the_bubble_is_priced(study):
    # Each 1 s step has 0.4 s of work. Two machines at $3.06 an hour cost $0.0051 for 3 s.
    sentences = findings_of(study.store, "pipeline")
    assert "60% of GPU time is bubble: $0.0031 of $0.0051." in sentences
    assert "A step takes 1 s (the median of 3)." in sentences


def test_epochs_are_priced_and_the_slow_one_is_named(study):
    assert findings_of(study.store, "log_10k_resnet50_p3_2xl_1") == [
        "An epoch takes 90 s and costs $0.077 (the mean of 2).",
        "Epoch 2 is the slowest, at 120 s.",
    ]


def test_a_straggler_comes_first(warehouse, store, tmp_path):
    for rank in range(4):
        # With the backward pass, that is 0.45 s against 0.3 s.
        forward_us = 250_000 if rank == 2 else 100_000
        samples.rank_trace(tmp_path / "job", rank, world=4, forward_us=forward_us)
    warehouse.ingest(tmp_path / "job", run="job")
    assert findings_of(store, "job")[0] == "Rank 2 computes 1.5 times slower than its peers."


def test_nested_host_operations_count_once(warehouse, store, tmp_path):
    nested = [span("aten::linear", 0, 9000, "cpu_op"), span("aten::addmm", 500, 8000, "cpu_op")]
    kernels = [span("gemm", 0, 9000), span("relu", 9000, 1000)]
    warehouse.ingest(profiler_job(tmp_path / "cpu", nested), run="cpu")
    warehouse.ingest(profiler_job(tmp_path / "gpu", kernels), run="gpu")
    inner = "The largest operation is aten::addmm: 89% of all work, in 1 call."
    assert inner in findings_of(store, "cpu")
    assert "The largest operation is gemm: 90% of all work, in 1 call." in findings_of(store, "gpu")


def test_a_failure_and_a_loss_that_diverged(store, make_run):
    record = make_run("wild", "default", {}, [3, 2, math.nan, math.inf])
    record.stated.status, record.stated.exit_status = "failed", 137
    save_runs(store, [record, make_run("tame", "default", {}, [3, 1, 2])])
    assert findings_of(store, "wild") == [
        "The run failed after 60 s with exit status 137.",
        "The metric loss stopped being a finite number at step 2.",
    ]
    assert findings_of(store, "tame") == ["The metric loss went from 3 to 2."]


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (units.seconds, 0, "0 s"),
        (units.seconds, 0.0000123, "12.3 µs"),
        (units.seconds, 0.25, "250 ms"),
        (units.seconds, -1.5, "-1.5 s"),
        (units.seconds, 900, "15 min"),
        (units.seconds, 90_000, "25 h"),
        (units.dollars, 1234.5, "$1,234.50"),
        (units.dollars, 0.000042, "$0.000042"),
        (units.percent, 0.352, "35%"),
        (units.percent, 0.0352, "3.5%"),
        (units.size, 1_500_000, "1.5 MB"),
        (units.number, 1234567.8, "1,234,568"),
    ],
)
def test_numbers_are_readable(write, value, text):
    assert write(value) == text
