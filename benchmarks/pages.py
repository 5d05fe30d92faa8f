"""Each page on a warehouse of 10,000 runs against one of 100, and a timeline of millions of spans.

Both warehouses are copies of the demo's study, so every experiment grows a hundredfold. A time is
the server's whole answer, from opening the snapshot to the HTML. No answer is cached.
"""

import argparse
import logging
import os
import shutil
import tempfile
from pathlib import Path

import duckdb

from benchmarks import measure
from tracker import Warehouse
from tracker.bulk import write_bulk
from tracker.demo import tour
from tracker.records import RunRecord
from tracker.store import Store
from tracker.store.connections import fetch_column
from tracker.store.inserts import run_tables
from tracker.store.writer import add_sums, save_runs
from tracker.web.addresses import address, run_address
from tracker.web.app import create_app

METRIC_VALUES = 1_000
# What makes a copy a run of its own, beside its id.
CHANGED = {
    "runs": ", name || '-' || copy as name, added_at + to_seconds(copy) as added_at, "
    "started_at - to_days(copy::integer) as started_at, "
    "json_merge_patch(params, json_object('lr', 1 / (copy + 1))) as params",
    "metrics": ", value / (copy + 1) as value",
    "metric_sums": ", last_value / (copy + 1) as last_value",
    "schedules": ", md5(plan_id || copy) as plan_id",
}


def write_study(folder: Path) -> None:
    list(tour(Warehouse(folder)))
    with Store(folder).writing() as connection:
        connection.execute(
            """insert into store.metrics by name
            select run_id, ['loss', 'accuracy', 'lr', 'norm'][i % 4 + 1] as name, i // 4 as step,
                random() as value
            from store.runs, range(?) as values(i) where origin = 'measured' order by run_id, i""",
            [METRIC_VALUES],
        )
        connection.execute("delete from store.metric_sums")
        add_sums(
            connection, "metric_sums", fetch_column(connection, "select run_id from store.runs")
        )


def multiply(study: Path, folder: Path, runs: int) -> Store:
    store = Store(shutil.copytree(study, folder, symlinks=True))
    with store.writing() as connection:
        connection.execute(
            """create temp table copies as
            select run_id as original, copy, md5(run_id || copy) as id
            from store.runs, range(1, $1) as numbers(copy)
            order by copy, original limit $1 - (select count(*) from store.runs)""",
            [runs],
        )
        for table in run_tables(connection):
            connection.execute(
                f"""insert into store.{table}
                select t.* replace (id as run_id{CHANGED.get(table, "")})
                from store.{table} as t join copies on original = run_id
                order by copy, id, t.rowid"""
            )
        for original, run_id in connection.execute("select original, id from copies").fetchall():
            if (files := folder / "spans" / original).exists():
                shutil.copytree(files, files.with_name(run_id), copy_function=os.link)
    return store


def addresses(store: Store) -> dict[str, str]:
    ids = {run["run"]: run["run_id"] for run in store.rows("select run, run_id from runs")}
    monitored = store.rows("select min(run_id) as id from device_samples where run not like '%-%'")
    return {
        "Runs": "/",
        "Runs, searched": address("/", q="resnet lr<0.9"),
        "Runs, by a parameter": address("/", sort="param:lr"),
        "Runs, by a metric": address("/", sort="metric:loss"),
        "A run with a trace": run_address(ids["slow-node"]),
        "A run with monitors": run_address(monitored[0]["id"]),
        "Experiments": "/experiments",
        "An experiment": address("/experiment", name="demo-instances"),
        "Compare": address("/compare", run=[ids["healthy"], ids["slow-node"]]),
        "Schedules": "/schedules",
        "Cost": "/cost",
        "SQL": address("/sql", q="select experiment, sum(cost_usd) from runs group by all"),
    }


def seconds(store: Store, page: str) -> float:
    client = create_app(lambda: store).test_client()

    def fetch() -> None:
        if (status := client.get(page).status_code) != 200:
            raise SystemExit(f"{page} answered {status}")

    fetch()
    return measure.seconds(fetch)


def time_timeline(folder: Path, spans: int) -> list[list[object]]:
    """Against fetching the drawn columns of every span, as a browser would otherwise need."""
    rows = duckdb.sql(
        """select (i % 8)::integer as rank, 'kernel ' || i % 97 as name, true as is_work,
            if(i % 5 = 0, 'communication', 'compute') as kind, 'stream' as lane,
            i // 8 * 50_000 as start_ns, 10_000 + i * 7919 % 35_000 as duration_ns
        from range(?) as numbers(i)""",
        params=[spans],
    ).to_arrow_table()
    store, record = Store(folder), RunRecord("large", "large", "ingest")
    with store.staging() as scratch:
        record.bulk.append(write_bulk("spans", rows, scratch))
        save_runs(store, [record])
    query = "select rank, name, kind, phase, microbatch, start_ns, duration_ns from spans_of(?)"
    fetch_s = measure.seconds(lambda: store.table(query, [record.run_id]), times=1)
    windows = {"The whole run": {}, "Zoomed to 10 ms": {"from": 10**8, "to": 11 * 10**7}}
    times = {
        name: seconds(store, address("/timeline", run=record.run_id, **window))
        for name, window in windows.items()
    }
    return [[name, time_s, fetch_s, time_s / fetch_s] for name, time_s in times.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a tenth of the size")
    runs, spans = (1_000, 400_000) if parser.parse_args().small else (10_000, 4_000_000)
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        write_study(study := Path(scratch, "study"))
        few, many = (multiply(study, Path(scratch, str(n)), n) for n in (100, runs))
        times = {n: (seconds(few, page), seconds(many, page)) for n, page in addresses(few).items()}
        measure.print_table(
            ["Page", "100 runs (s)", f"{runs:,} runs (s)", "Ratio"],
            [[name, few_s, many_s, many_s / few_s] for name, (few_s, many_s) in times.items()],
        )
        measure.print_table(
            [f"Timeline of {spans:,} spans", "Reduced (s)", "Fetching every span (s)", "Ratio"],
            time_timeline(Path(scratch, "large"), spans),
        )


if __name__ == "__main__":
    main()
