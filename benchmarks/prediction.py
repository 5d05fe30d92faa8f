"""How far calibrated predictions fall from the runs that test them.

    python -m benchmarks.prediction PRIMUS_FOLDER GENERATOR [--interleaved FOLDER] [--torch PYTHON]

PRIMUS_FOLDER holds Primus's timings of a 1F1B run of 20 steps. GENERATOR is a script that writes
GPipe traces and their truth.json. --interleaved names timings of the same job with two chunks.
--torch names a Python that has PyTorch, to run a planned order against PyTorch's own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import tracker
from benchmarks.measure import print_table

ROOT = Path(__file__).parents[1]
TRAINER = ROOT / "examples" / "train_pipeline.py"
TORCH_TRAINER = ROOT / "examples" / "train_torch_pipeline.py"
# Stages, replicas and the slow rank.
CLUSTERS = [(4, 2, 5), (8, 3, 0), (3, 4, 11)]

# What was fitted, what is predicted, predicted and measured seconds, and the target.
Result = tuple[str, str, float, float | None, str]


def predicted_s(warehouse: tracker.Warehouse, spec: Path, **pipeline: object) -> float:
    changes = {f"pipeline.{key}": value for key, value in pipeline.items()}
    return float(warehouse.simulate(spec, set=changes).iteration_s[0])


def measured_s(warehouse: tracker.Warehouse, experiment: str, first_step: int) -> float:
    query = "select median(duration_s) from steps where experiment = ? and step >= ?"
    return float(warehouse.sql(query, [experiment, first_step]).iloc[0, 0])


def primus(scratch: Path, folder: Path, interleaved: Path | None) -> Iterator[Result]:
    warehouse, fitted = tracker.open(scratch / "warehouse"), "Primus 1F1B, steps 2-10"
    warehouse.ingest(folder, experiment="primus")
    spec = warehouse.calibrate("primus", scratch / "primus.toml", steps="2-10").path
    later_s = measured_s(warehouse, "primus", 11)
    yield fitted, "steps 11-20", predicted_s(warehouse, spec), later_s, "2%"
    reference_s = None
    if interleaved:
        warehouse.ingest(interleaved, experiment="interleaved")
        reference_s = measured_s(warehouse, "interleaved", 2)
    chunked_s = predicted_s(warehouse, spec, order="interleaved", chunks=2)
    yield fitted, "interleaved, 2 chunks", chunked_s, reference_s, "5%"


def generated(scratch: Path, generator: Path, small: bool) -> Iterator[Result]:
    warehouse = tracker.open(scratch / "warehouse")
    for stages, replicas, slow_rank in CLUSTERS[: 1 if small else None]:
        name, truth_s = f"generated-{stages}x{replicas}", {}
        shape = f"--stages {stages} --replicas {replicas} --slow-rank {slow_rank} --skew-ms 400"
        for count in (8, 2, 4, 16, 64):
            folder = scratch / name / str(count)
            options = f"{shape} --microbatches {count} --seed {count}".split()
            subprocess.run([sys.executable, generator, folder, *options], check=True)
            truth_s[count] = median(json.loads((folder / "truth.json").read_text())["step_s"])
        warehouse.ingest(scratch / name / "8", experiment=name)
        spec = warehouse.calibrate(name, scratch / f"{name}.toml").path
        fitted = f"Generated GPipe, {stages} stages × {replicas} replicas, 8 microbatches"
        for count in sorted(truth_s.keys() - {8}):
            seconds = predicted_s(warehouse, spec, microbatches=count)
            yield fitted, f"{count} microbatches", seconds, truth_s[count], "2%"


def trained(scratch: Path, small: bool) -> Iterator[Result]:
    """The example trainer needs two idle cores."""
    warehouse, settings = tracker.open(scratch / "warehouse"), [("1f1b", 12), ("gpipe", 2)]
    for order, count in [("gpipe", 4), *settings]:
        name = f"{order}-{count}"
        options = f"--order {order} --microbatches {count} --steps {8 if small else 40}".split()
        command = [sys.executable, TRAINER, "--output", scratch / name, *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        warehouse.ingest(scratch / name, experiment=name)
    spec = warehouse.calibrate("gpipe-4", scratch / "trainer.toml").path
    for order, count in settings:
        seconds = predicted_s(warehouse, spec, order=order, microbatches=count)
        actual_s = measured_s(warehouse, f"{order}-{count}", 2)
        fitted = "Example trainer, GPipe, 4 microbatches"
        yield fitted, f"{order}, {count} microbatches", seconds, actual_s, "none"


def pytorch(scratch: Path, python: Path, small: bool) -> Iterator[Result]:
    """Profile GPipe, plan, and run the best order beside PyTorch's 1F1B and ZBV."""
    warehouse = tracker.open(scratch / "torch")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TRACKER_WAREHOUSE": str(warehouse.path)}

    def train(order: str | Path, *options: str | Path) -> None:
        # Long passes keep other programs' use of the cores out of the result.
        size = f"--steps 6 --pace-ms {20 if small else 200}".split()
        command = [python, TORCH_TRAINER, "--order", order, *size]
        subprocess.run([*command, *options], check=True, env=environment, stdout=subprocess.DEVNULL)

    train("gpipe", "--profile", scratch / "gpipe")
    warehouse.ingest(scratch / "gpipe", experiment="torch")
    spec = warehouse.calibrate("torch", scratch / "torch.toml").path
    warehouse.plan(spec, set={"pipeline.order": "best", "pipeline.chunks": 2})
    best = warehouse.export_schedule("gpipe-calibrated", scratch / "order.csv")
    query = "select predicted_step_s, measured_step_s from predictions where strategy = ?"
    fitted, baseline_s = "PyTorch's GPipe, profiled, with one slow rank of 4", None
    for name, order in {"1f1b": "1f1b", "zbv": "zbv", "best": best}.items():
        train(order, "--name", name)
        seconds, actual_s = warehouse.sql(query, [name]).iloc[0]
        baseline_s = baseline_s or actual_s
        yield (
            fitted,
            f"{name} ({actual_s / baseline_s:.2f} of 1F1B's step)",
            seconds,
            actual_s,
            "5%",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("primus_folder", type=Path)
    parser.add_argument("generator", type=Path)
    parser.add_argument("--interleaved", type=Path, metavar="FOLDER")
    parser.add_argument("--torch", type=Path, metavar="PYTHON")
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = [
            *primus(Path(scratch), options.primus_folder, options.interleaved),
            *generated(Path(scratch), options.generator, options.small),
            *trained(Path(scratch), options.small),
            *(pytorch(Path(scratch), options.torch, options.small) if options.torch else ()),
        ]
    rows = []
    for fitted, case, predicted, measured, target in results:
        against = ["no reference", ""]
        if measured:
            against = [f"{measured:.3f} s", f"{predicted / measured - 1:+.2%}"]
        rows.append([fitted, case, f"{predicted:.3f} s", *against, target])
    print_table(["Calibrated on", "Predicts", "Predicted", "Measured", "Error", "Target"], rows)


if __name__ == "__main__":
    main()
