"""The same study logged to, and loaded from, three trackers. `live_logging` runs this file.

Arguments: log or load, the tracker, its folder, and the number of runs.
"""

import statistics
import sys
import time
from collections.abc import Callable, Sized

STEPS = 200
PARAMS = {f"param_{number}": number for number in range(10)}
NAMES = [f"metric_{number}" for number in range(5)]


def metrics(step: int) -> dict[str, float]:
    return {name: number + 1 / (step + 1) for number, name in enumerate(NAMES)}


def log_tracker(folder: str, runs: int) -> None:
    import tracker

    for number in range(runs):
        with tracker.start_run("study", f"run-{number}", params=PARAMS, warehouse=folder) as run:
            for step in range(STEPS):
                run.log(metrics(step), step=step)
    # The first query takes the journals in, which is part of the cost of logging.
    tracker.open(folder).sql("select count(*) from runs")


def log_mlflow(folder: str, runs: int) -> None:
    """One batch for each run, which is far quicker than a call for each step."""
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client = MlflowClient(f"sqlite:///{folder}/mlflow.db")
    experiment = client.create_experiment("study", artifact_location=folder)
    params = [Param(name, str(value)) for name, value in PARAMS.items()]
    for number in range(runs):
        run_id = client.create_run(experiment, run_name=f"run-{number}").info.run_id
        now = int(time.time() * 1000)
        values = [
            Metric(name, value, now, step)
            for step in range(STEPS)
            for name, value in metrics(step).items()
        ]
        client.log_batch(run_id, params=params)
        client.log_batch(run_id, metrics=values)
        client.set_terminated(run_id)


def log_trackio(_folder: str, runs: int) -> None:
    import trackio

    quiet = {"embed": False, "auto_log_gpu": False, "auto_log_cpu": False}
    for number in range(runs):
        trackio.init("study", name=f"run-{number}", config=PARAMS, **quiet)
        for step in range(STEPS):
            trackio.log(metrics(step), step=step)
        trackio.finish()


def loader_tracker(folder: str) -> Callable[[], Sized]:
    import tracker

    query = "select run, step, value from metrics where name = ?"
    return lambda: tracker.open(folder).sql(query, [NAMES[0]])


def loader_mlflow(folder: str) -> Callable[[], Sized]:
    from mlflow import MlflowClient

    def load() -> Sized:
        client = MlflowClient(f"sqlite:///{folder}/mlflow.db")
        runs = client.search_runs([client.get_experiment_by_name("study").experiment_id])
        return [
            each for run in runs for each in client.get_metric_history(run.info.run_id, NAMES[0])
        ]

    return load


def loader_trackio(_folder: str) -> Callable[[], Sized]:
    from trackio.sqlite_storage import SQLiteStorage

    return lambda: [
        each
        for run in SQLiteStorage.get_run_records("study")
        for each in SQLiteStorage.get_metric_values(
            "study", run["name"], NAMES[0], run_id=run["id"]
        )
    ]


def loader_trackio_sql(_folder: str) -> Callable[[], Sized]:
    """Past Trackio, straight from its SQLite file. Its own query call stops at 10,000 rows."""
    import sqlite3

    from trackio.sqlite_storage import SQLiteStorage

    path = SQLiteStorage.get_project_db_path("study")
    value = f"json_extract(cast(metrics as text), '$.{NAMES[0]}')"
    query = f"select run_name, step, {value} as value from metrics where value is not null"
    return lambda: sqlite3.connect(path).execute(query).fetchall()


def print_load_seconds(load: Callable[[], Sized], runs: int) -> None:
    """Wall and CPU time, as medians of five, which leaves out the first call's imports."""
    walls, cpus = [], []
    for _ in range(5):
        wall, cpu = time.perf_counter(), time.process_time()
        values = load()
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
        if len(values) != runs * STEPS:
            raise SystemExit(f"{len(values)} values came back, not {runs * STEPS}")
    print(statistics.median(walls), statistics.median(cpus))


if __name__ == "__main__":
    job, tool, folder, runs = sys.argv[1:]
    if job == "log":
        globals()[f"log_{tool}"](folder, int(runs))
    else:
        print_load_seconds(globals()[f"loader_{tool}"](folder), int(runs))
