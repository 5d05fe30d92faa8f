"""The loop with the real torch.distributed.pipelining, on four CPU ranks. No timing is asserted."""

import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

TRAINER = Path(__file__).parents[2] / "examples" / "train_torch_pipeline.py"


@pytest.fixture
def train(training_python, warehouse):
    """Runs the example, and returns its losses."""

    def run(order, *options):
        arguments = ["--order", order, "--steps", 4, "--pace-ms", 20, *options]
        printed = training_python(
            TRAINER, *arguments, env={"TRACKER_WAREHOUSE": str(warehouse.path)}, timeout=300
        )
        return [float(line.split()[-1]) for line in printed.splitlines() if " loss " in line]

    return run


def test_a_profile_of_gpipe_leads_to_an_order_that_trains_alike(train, warehouse, tmp_path):
    losses = train("gpipe", "--profile", tmp_path / "gpipe")
    assert len(losses) == 4 and losses[-1] < losses[0]
    warehouse.ingest(tmp_path / "gpipe", experiment="torch")
    assert warehouse.sql("from ranks order by rank").stage.tolist() == [0, 1, 2, 3]

    spec = warehouse.calibrate("torch", tmp_path / "model.toml").path
    warehouse.plan(
        spec, set={"pipeline.order": "best", "pipeline.chunks": 2, "search.effort": 0.05}
    )
    order = warehouse.export_schedule("gpipe-calibrated", tmp_path / "order.csv")
    assert train(order, "--name", "exported") == pytest.approx(losses, abs=1e-5)
    assert train("1f1b", "--name", "instrumented") == pytest.approx(losses, abs=1e-5)

    pairs = warehouse.sql("from predictions where step_error is not null")
    assert {("best", "exported"), ("1f1b", "instrumented"), ("gpipe", "gpipe")} <= set(
        zip(pairs.strategy, pairs.measured_run, strict=True)
    )
    assert pairs.measured_run[pairs.strategy == "best"].tolist() == ["exported"]
    fitted = warehouse.calibrate("instrumented", tmp_path / "1f1b.toml").path
    assert tomllib.loads(fitted.read_text())["pipeline"]["order"] == "1f1b"


@pytest.mark.parametrize("order", ["interleaved", "interleaved-zero-bubble", "zbv"])
def test_profiles_of_schedules_with_chunks_calibrate(train, warehouse, tmp_path, order):
    train(order, "--profile", tmp_path / "job", "--pace-ms", 4)
    warehouse.ingest(tmp_path / "job")
    spec = warehouse.calibrate("job", tmp_path / "model.toml").path
    pipeline = tomllib.loads(spec.read_text())["pipeline"]
    assert (pipeline["order"], pipeline["chunks"], pipeline["microbatches"]) == (order, 2, 8)
    assert warehouse.sql("from ranks order by rank").stage.tolist() == [0, 1, 2, 3]
