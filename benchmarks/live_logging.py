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


def environment(folder: Path) -> dict[str, str]:
    return NO_TELEMETRY | {"TRACKIO_DIR": str(folder), "HF_HOME": str(folder / "hub")}


def log_cost(python: Path, tool: str, folder: Path, runs: int) -> measure.Cost:
    folder.mkdir()
    return measure.run(
        python, "-P", WORKLOADS, "log", tool, folder, str(runs), env=environment(folder)
    )


def load_seconds(python: Path, tool: str, folder: Path, runs: int) -> list[float]:
    """Wall and CPU time."""
    command = [python, "-P", WORKLOADS, "load", tool, folder, str(runs)]
    printed = subprocess.check_output(command, env=os.environ | environment(folder))
    return [float(word) for word in printed.split()[-2:]]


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
        logs, loads = {}, {}
        for name, python in pythons.items():
            logs[name] = log_cost(python, name.lower(), Path(scratch, name), runs)
            loads[name] = load_seconds(python, name.lower(), Path(scratch, name), runs)
        loads["sqlite3 on Trackio's file"] = load_seconds(
            rivals, "trackio_sql", Path(scratch, "Trackio"), runs
        )
    print(f"{runs} runs × 10 parameters × 5 metrics × 200 steps\n")
    measure.print_table(
        ["Logging", "CPU s", "× Tracker", "Wall s"],
        [[name, c.cpu_s, c.cpu_s / logs["Tracker"].cpu_s, c.wall_s] for name, c in logs.items()],
    )
    our_wall_s, our_cpu_s = loads["Tracker"]
    measure.print_table(
        ["Loading one metric", "Wall ms", "× Tracker", "CPU ms", "× Tracker"],
        [
            [name, wall_s * 1000, wall_s / our_wall_s, cpu_s * 1000, cpu_s / our_cpu_s]
            for name, (wall_s, cpu_s) in loads.items()
        ],
    )


if __name__ == "__main__":
    main()
