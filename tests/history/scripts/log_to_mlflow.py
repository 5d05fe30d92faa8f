"""Logs the same runs to both kinds of store, and prints what MLflow's client reads from them."""

import json
import os

os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
from mlflow import MlflowClient
from mlflow.entities import Metric

START_MS = 1_704_067_200_000
stores = {}
for store, uri in {"mlruns": "./mlruns", "mlflow.db": "sqlite:///mlflow.db"}.items():
    client = MlflowClient(uri)
    kept, dropped = map(client.create_experiment, ["vision: née 007", "dropped"])
    for number, status in enumerate(["FINISHED", "FAILED", "KILLED", None, "deleted", "dropped"]):
        tags = {"mlflow.source.git.commit": "c0ffee", "team/name": "red", "slurm_job_id": "77"}
        experiment = dropped if status == "dropped" else kept
        run_id = client.create_run(experiment, START_MS, tags, f"run {number}").info.run_id
        for name, value in {"optim/lr": 10**-number, "note": "a\nb", "hf_token": "hush"}.items():
            client.log_param(run_id, name, value)
        values = [Metric("train/loss", 1 / n, START_MS + 1500 * n, n) for n in range(1, 5)]
        odd = [Metric("odd", float(v), START_MS + n, 0) for n, v in enumerate(["nan", "-0.5"])]
        system = [Metric("system/gpu_1_utilization_percentage", 57, START_MS + 10, 0)]
        client.log_batch(run_id, values + odd + system)
        if status == "deleted":
            client.delete_run(run_id)
        elif status and status.isupper():
            client.set_terminated(run_id, status, START_MS + 9000)
    client.delete_experiment(dropped)
    stores[store] = {
        run.info.run_id: {
            "name": run.info.run_name,
            "experiment": client.get_experiment(run.info.experiment_id).name,
            "status": run.info.status,
            "artifact_uri": run.info.artifact_uri,
            "params": run.data.params,
            "metrics": {
                name: [
                    (metric.step, metric.timestamp, str(metric.value))
                    for metric in client.get_metric_history(run.info.run_id, name)
                ]
                for name in ("train/loss", "odd")
            },
        }
        for run in client.search_runs(
            [found.experiment_id for found in client.search_experiments()]
        )
    }

import mlflow  # noqa: E402

mlflow.set_tracking_uri("sqlite:///mlflow.db")
mlflow.search_runs(search_all_experiments=True).to_csv("runs.csv")
print(json.dumps(stores))
