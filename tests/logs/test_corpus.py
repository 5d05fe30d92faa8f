"""Real logs, ingested whole, against the values that lie beside them."""

import json

import pytest
from pytest import approx

from tracker.store import Store


class Folder:
    def __init__(self, path, connection):
        self.expected = json.loads((path / "expected.json").read_text())
        self._path, self._connection = path, connection

    def ask(self, place, select, view="runs", where="true"):
        """One row about the runs that a file, or the files under a folder, went into."""
        runs = "run_id in (select run_id from sources where starts_with(path, ?))"
        query = f"select {select} from {view} where {runs} and {where}"
        (row,) = self._connection.execute(query, [str(self._path / place)]).fetchall()
        return row[0] if len(row) == 1 else row

    def score(self, results):
        query = "select score_min, mean_s from mlperf_scores where folder = ?"
        return self._connection.execute(query, [str(self._path / results)]).fetchone()


@pytest.fixture
def ingested(sample_logs, sample_warehouse):
    def folder_of(name, runs):
        folder = Folder(sample_logs / name, connection)
        assert folder.ask(".", "count(*)") == runs
        return folder

    with Store(sample_warehouse.path).reading() as connection:
        yield folder_of


@pytest.mark.parametrize(
    ("name", "runs"), [("v1.1-azure", 5), ("v4.0-google", 3), ("v4.0-smc", 15)]
)
def test_mlperf(ingested, name, runs):
    folder = ingested(f"mllog/{name}", runs)
    for results, expected in folder.expected.items():
        official, plain = expected["score"], expected["olympic_mean_unscaled"]
        assert folder.score(results) == approx((official["minutes"], plain["seconds"]))
        for file, run in expected["runs"]["files"].items():
            path = f"{results}/{file}"
            assert folder.ask(path, "status, duration_s") == ("finished", approx(run["seconds"]))
            assert folder.ask(path, "count(*)", "epochs") == run["epoch_starts"]


@pytest.mark.parametrize(
    ("name", "runs"), [("discs-test-data", 1), ("v1.0-hammerspace", 6), ("v1.0-mangoboost", 5)]
)
def test_dlio(ingested, name, runs):
    folder = ingested(f"dlio/{name}", runs)
    throughput = "name = 'train_throughput_mean_samples_per_second'"
    for file, expected in folder.expected.items():
        if "sum_epoch_seconds" in expected:
            found = folder.ask(file, "count(*), coalesce(sum(duration_s), 0)", "epochs")
            assert found == (expected["epochs"], approx(expected["sum_epoch_seconds"]))
        elif "au_mean" in expected:
            assert folder.ask(file, "ranks") == expected["accelerators"]
            assert folder.ask(file, "value", "metrics", throughput) == expected["samples_per_s"]
            mean = folder.ask(file, "avg(value)", "metrics", "name = 'train_au_percentage'")
            assert mean == approx(expected["au_mean"])
        else:
            mean = folder.ask(".", "avg(value)", "metrics", throughput)
            assert mean == approx(expected["train_throughput_mean_samples_per_second"])


def test_megatron(ingested):
    folder = ingested("megatron/bigscience", 5)
    for file, expected in folder.expected.items():
        seconds = approx(expected["total_seconds"], abs=0.001)
        found = folder.ask(file, "status, params ->> 'train_iters'")
        assert found == ("incomplete", str(expected["planned"]))
        # The rest is start-up.
        assert 0 <= folder.ask(file, "duration_s") - expected["total_seconds"] + 0.001 < 20
        assert folder.ask(file, "count(*), sum(duration_s)", "steps") == (expected["last"], seconds)
        losses = folder.ask(file, "count(*)", "metrics", "name = 'lm_loss'")
        assert losses == expected["lines"] - expected["lines_without_loss"]


def test_keras_among_mlperf_events(ingested):
    folder = ingested("keras/tacc-cosmoflow-multirank", 2)
    for file, expected in folder.expected.items():
        found = folder.ask(file, "duration_s, ranks")
        assert found == (approx(expected["mllog_run_seconds"]), expected["headers_for_epoch_1"])
        assert folder.ask(file, "count(*)", "epochs") == expected["mllog_epoch_stops"]
        assert folder.ask(file, "count(*)", "metrics", "name = 'loss'") == expected["max_epoch"]


def test_trainer_output(ingested):
    folder = ingested("hf_trainer/bigscience-stdout", 2)
    for file, expected in folder.expected.items():
        runtime = folder.ask(file, "value", "metrics", "name = 'train_runtime'")
        assert runtime in expected["train_runtime_seconds"]
        assert folder.ask(file, "duration_s") > runtime
        assert folder.ask(file, "count(*)", "metrics", "name = 'train_runtime'") == 1


def test_trainer_checkpoints(ingested):
    folder = ingested("hf_trainer/RoBERTa-LoRA", 1)
    file = "checkpoint-8610/trainer_state.json"
    expected = folder.expected[file]
    assert folder.ask(file, "duration_s, cost_usd") == (None, None)
    for name, count in (("loss", "train_rows"), ("eval_loss", "eval_rows")):
        assert folder.ask(file, "count(*)", "metrics", f"name = '{name}'") == expected[count]
    assert folder.ask(file, "epochs", "epoch_summary") == expected["epoch"]


@pytest.mark.parametrize(("name", "runs", "epochs"), [("genrisk", 1, 50), ("mnist_20epoch", 2, 20)])
def test_lightning(ingested, name, runs, epochs):
    folder = ingested(f"lightning/{name}", runs)
    for file, expected in folder.expected.items():
        counts = folder.ask(file, "histogram(name)", "metrics")
        assert (
            counts | {"step": expected["rows"], "epoch": expected["rows"]} == expected["non_empty"]
        )
        found = folder.ask(file, "max(step), count(distinct epoch)", "metrics")
        assert found == (expected["max_step"], expected["epochs"])
        assert folder.ask(file, "count(*)", "epochs") == epochs


def test_tensorboard(ingested):
    folder = ingested("tensorboard/cifar-10-cnn", 2)
    summary = "count(*), max(step), arg_max(value, step), epoch(max(logged_at) - min(logged_at))"
    for file, expected in folder.expected.items():
        for tag, scalar in expected["scalars"].items():
            span = approx(scalar["span_seconds"], abs=0.001)
            found = folder.ask(file, summary, "metrics", f"name = '{tag}'")
            assert found == (scalar["n"], scalar["last_step"], scalar["last"], span)
