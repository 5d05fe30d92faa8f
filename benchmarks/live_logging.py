"""`start_run` beside MLflow (SQLite) and Trackio: logging a study, and loading one metric of it."""

import argparse
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from benchmarks import measure

WORKLOADS = Path(__file__).with_name("logging_workloads.py")
NO_TELEMETRY = {
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
}


def install_rivals(folder: Path) -> Path:
    venv.create(folder, with_pip=True)
    python = folder / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "-q", "mlflow", "trackio"], check=True)
    return python


def costs(python: Path, tool: str, folder: Path, runs: int) -> tuple[measure.Cost, float]:
    folder.mkdir()
    env = NO_TELEMETRY | {"TRACKIO_DIR": str(folder), "HF_HOME": str(folder / "hub")}
    arguments = [tool, str(folder), str(runs)]
    logging = measure.run(python, "-P", WORKLOADS, "log", *arguments, env=env)
    load = [python, "-P", WORKLOADS, "load", *arguments]
    return logging, float(subprocess.check_output(load, env=os.environ | env).split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="20 runs, not 200")
    parser.add_argument(
        "--rivals", type=Path, help="a Python with mlflow and trackio; else they are installed"
    )
    options = parser.parse_args()
    runs = 20 if options.small else 200
    with tempfile.TemporaryDirectory() as scratch:
        rivals = options.rivals or install_rivals(Path(scratch, "rivals"))
        pythons = {"Tracker": Path(sys.executable), "MLflow": rivals, "Trackio": rivals}
        results = {
            name: costs(python, name.lower(), Path(scratch, name), runs)
            for name, python in pythons.items()
        }
    our_log, our_load_s = results["Tracker"]
    print(f"{runs} runs × 10 parameters × 5 metrics × 200 steps\n")
    measure.print_table(
        ["", "Log, CPU s", "× Tracker", "Log, wall s", "Load one metric, ms", "× Tracker"],
        [
            [name, log.cpu_s, log.cpu_s / our_log.cpu_s, log.wall_s, s * 1000, s / our_load_s]
            for name, (log, s) in results.items()
        ],
    )


if __name__ == "__main__":
    main()
