"""Sum a run's spans into its small tables, by running the files in `sql/summaries` in order."""

import json
import os
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import duckdb

from tracker.bulk import exact_pattern, new_file
from tracker.records import NS_PER_S, BulkFile, Row, RunRecord, as_dicts
from tracker.store.clock_offsets import Link, estimated_clocks, shared_clocks
from tracker.store.connections import CONFIG, fetch_rows
from tracker.store.pipelines import pipeline_rows

# Sorting is what takes memory, so ranks are swept a few at a time. One larger rank spills to disk.
SPANS_PER_SWEEP = 1_500_000
MEMORY_LIMIT = "500MB"
MAX_THREADS = 4


def summarise(record: RunRecord, scratch: Path) -> None:
    """Add the sums to `record`, with its duration and rank count where nothing else gave them."""
    if not any(file.table == "spans" for file in record.bulk):
        return
    settings: dict[str, Any] = {
        "threads": min(os.cpu_count() or 1, MAX_THREADS),
        "memory_limit": MEMORY_LIMIT,
        "temp_directory": str(new_file(scratch, ".spill")),
    }
    with duckdb.connect(config=CONFIG | settings) as connection:
        _Summary(connection, record, scratch).run()


class _Summary:
    def __init__(self, connection: duckdb.DuckDBPyConnection, record: RunRecord, scratch: Path):
        self.connection = connection
        self.record = record
        self.scratch = scratch

    def run(self) -> None:
        self.connection.execute("set enable_progress_bar = false")
        traits = self._survey()
        if not traits["ranks"]:
            return
        if traits["clock_restarts"]:
            self._stack_steps()
            self._survey()
        self.connection.execute(
            "create macro counts_as_work(is_work) as "
            f"coalesce(is_work, {not traits['has_device_work']})"
        )
        self._load_rank_facts()
        self._make("transfers")
        self._align_clocks(traits)
        self._make("ranks")
        self._make("windows", f"windows_from_{traits['steps_from']}")
        self._sweep()
        for table in ("rank_sums", "rank_steps", "steps", "lanes", "operations", "collectives"):
            self._make(table)
            self.record.add(table, self.connection.table(table).to_arrow_table())
        self._report_ranks()
        if traits["has_passes"] and self.record.facts.origin != "simulated":
            self.record.add("pipelines", pipeline_rows(self._rows(_sql("passes"))))

    def _survey(self) -> Row:
        """Define `events`, the rows of all the run's files, and find out what they hold."""
        spans = [file for file in self.record.bulk if file.table == "spans"]
        self._set("paths", [exact_pattern(file.path) for file in spans], "varchar")
        self._set("file_ranks", [file.rank or 0 for file in spans], "integer")
        self._set("file_offsets", [file.offset_ns for file in spans], "bigint")
        self._make("events", what="view")
        self._make("census")
        self._make("traits")
        return self._rows("from traits")[0]

    def _stack_steps(self) -> None:
        params = self.record.facts.params
        shape = {"stages": _count(params.get("pp_size")), "chunks": _count(params.get("vp_size"))}
        self._make("stacked", "stacked_steps", shape)
        path = new_file(self.scratch)
        self.connection.execute("copy stacked to ? (format parquet, compression zstd)", [str(path)])
        others = [file for file in self.record.bulk if file.table != "spans"]
        self.record.bulk = [*others, BulkFile("spans", path)]

    def _load_rank_facts(self) -> None:
        """Readers and launchers may each know something about a rank."""
        facts: dict[int, Row] = {}
        for rows in self.record.tables.get("ranks", []):
            for row in as_dicts(rows):
                known = {name: value for name, value in row.items() if value is not None}
                rank = known.setdefault("rank", 0)
                facts[rank] = facts.get(rank, {}) | known
        columns = {"rank": "integer", "host": "varchar", "device": "varchar", "stage": "integer"}
        self._load("rank_facts", list(facts.values()), columns)

    def _align_clocks(self, traits: Row) -> None:
        found = self._rows(
            "select distinct rank, host from census left join rank_facts using (rank)"
        )
        ranks = [row["rank"] for row in found]
        hosts = {row["host"] for row in found}
        one_host = len(hosts) == 1 and None not in hosts
        if self.record.facts.origin == "simulated" or traits["clock_restarts"] or one_host:
            clocks = shared_clocks(ranks)
        else:
            links = self._rows(_sql("clock_links")) if len(ranks) > 1 else []
            clocks = estimated_clocks(ranks, (Link(**link) for link in links))
        if adrift := sum(clock.clock_offset_ns is None for clock in clocks):
            self.record.warnings.append(
                f"There was nothing to align the clocks of {adrift} of {len(ranks)} ranks on: no "
                f"collectives or sends tie them to rank {min(ranks)}. Their times are as recorded."
            )
        columns = {"rank": "integer", "shift_ns": "bigint", "clock_offset_ns": "bigint"}
        rows = [clock._asdict() for clock in clocks]
        self._load("clocks", rows, columns | {"aligned_on": "varchar"})

    def _sweep(self) -> None:
        for number, (first, last) in enumerate(self._rank_batches()):
            into = "insert into coverage" if number else "create table coverage as"
            bounds = {"first_rank": first, "last_rank": last}
            self.connection.execute(f"{into}\n{_sql('coverage')}", bounds)

    def _rank_batches(self) -> Iterator[tuple[int, int]]:
        ranks = self._rows("select rank, coalesce(spans, 0) as spans from ranks order by rank")
        first, held = ranks[0]["rank"], 0
        for row in ranks:
            if held and held + row["spans"] > SPANS_PER_SWEEP:
                yield first, row["rank"] - 1
                first, held = row["rank"], 0
            held += row["spans"]
        yield first, ranks[-1]["rank"]

    def _report_ranks(self) -> None:
        ranks = self._rows(_sql("rank_extents"))
        found = self.record.found
        if found.ranks is None:
            found.ranks = len(ranks)
        ends_ns = [row.pop("end_ns") or 0 for row in ranks]
        if found.duration_s is None:
            found.duration_s = max(ends_ns) / NS_PER_S
        self.record.tables["ranks"] = [ranks]

    def _make(
        self, name: str, file: str | None = None, values: Row | None = None, what: str = "table"
    ) -> None:
        self.connection.execute(f"create or replace {what} {name} as\n{_sql(file or name)}", values)

    def _rows(self, query: str) -> list[Row]:
        return fetch_rows(self.connection, query)

    def _set(self, variable: str, values: list[Any], item_type: str) -> None:
        self.connection.execute(f"set variable {variable} = ?::{item_type}[]", [values])

    def _load(self, table: str, rows: list[Row], columns: dict[str, str]) -> None:
        self.connection.execute(
            f"create table {table} as select unnest(from_json(?, '{json.dumps([columns])}'), "
            "recursive := true)",
            [json.dumps(rows)],
        )


def _count(value: Any) -> int:
    return value if isinstance(value, int) and value > 0 else 1


@cache
def _sql(name: str) -> str:
    return (files("tracker") / "sql" / "summaries" / f"{name}.sql").read_text(encoding="utf-8")
