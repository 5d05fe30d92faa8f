"""Sum a run's spans into its small tables, by running the files in `sql/summaries` in order."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import duckdb

from tracker.bulk import exact_pattern, new_file
from tracker.records import NS_PER_S, BulkFile, Row, Rows, RunRecord, as_dicts
from tracker.store.clock_offsets import Link, estimated_clocks, shared_clocks
from tracker.store.connections import fetch_rows
from tracker.store.instances import CONFIG
from tracker.store.pipelines import summarise_pipeline

# Sorting is what takes memory, so ranks are swept a few at a time. One larger rank spills to disk.
SPANS_PER_SWEEP = 400_000
MEMORY_LIMIT = "500MB"
THREADS = min(os.cpu_count() or 1, 4)
# On less, a second thread costs more than it saves.
BYTES_PER_THREAD = 2**18
FEW_ROWS = 20_000


def summarise(record: RunRecord, scratch: Path) -> None:
    """Add the sums to `record`, with its duration and rank count where nothing else gave them."""
    stored_bytes = sum(file.path.stat().st_size for file in record.bulk if file.table == "spans")
    settings: dict[str, Any] = {
        "threads": min(1 + stored_bytes // BYTES_PER_THREAD, THREADS),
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
        self.connection.execute(
            "set enable_progress_bar = false; set parquet_metadata_cache = true"
        )
        traits = self._survey()
        if not traits["ranks"]:
            return
        if traits["clock_restarts"]:
            self._stack_steps()
            self._survey()
        elif self._lend_base_time():
            self._survey()
        self.connection.execute(
            "create macro counts_as_work(is_work) as "
            f"coalesce(is_work, {not traits['has_device_work']})"
        )
        self._load_rank_facts()
        if traits["has_passes"]:
            self._find_stages()
        self._make("transfers")
        self._align_clocks(traits)
        self._make("ranks")
        self._make("windows", f"windows_from_{traits['steps_from']}")
        self._sweep()
        for table in ("rank_sums", "rank_steps", "steps", "lanes", "operations", "collectives"):
            self._make(table)
            self.record.add(table, self._stored_rows(table))
        self._report_ranks()
        if traits["has_passes"]:
            summarise_pipeline(self.connection, self.record)

    @property
    def _span_files(self) -> list[BulkFile]:
        return [file for file in self.record.bulk if file.table == "spans"]

    def _survey(self) -> Row:
        """Define `events`, the rows of all the run's files, and find out what they hold."""
        _point_events_at(self.connection, self._span_files)
        self._make("events", what="view")
        self._make("span_counts")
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

    def _lend_base_time(self) -> bool:
        """A profiler trace that was cut off or edited may lack the base time of its peers."""
        files = self._span_files
        base_ns = max(file.offset_ns for file in files)
        undated = self._rows(
            "select file from span_counts group by file having max(last_ns) < 1e17"
        )
        borrowers = [files[row["file"]] for row in undated if base_ns]
        for file in borrowers:
            file.offset_ns = file.offset_ns or base_ns
        return bool(borrowers)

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

    def _find_stages(self) -> None:
        """Fill in the stages that no reader gave."""
        world_size = _count(self.record.facts.params.get("world_size"), None)
        self._make("rank_stages", values={"world_size": world_size})
        self.connection.execute(
            "create or replace table rank_facts as "
            "select rank, host, device, coalesce(rank_facts.stage, rank_stages.stage) as stage "
            "from rank_facts full join rank_stages using (rank)"
        )

    def _align_clocks(self, traits: Row) -> None:
        found = self._rows(
            "select distinct rank, host from span_counts left join rank_facts using (rank)"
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
        sums = ("work", "overlap", "compute", "communication", "copy", "io")
        columns = ", ".join(f"{name}_ns bigint" for name in sums)
        self.connection.execute(f"create table coverage (rank integer, step bigint, {columns})")
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(self._sweep_batch, filter(None, list(self._rank_batches()))))

    def _sweep_batch(self, ranks: list[Row]) -> None:
        """Variables belong to a cursor, so `events` reads only these ranks' files."""
        files = sorted({number for rank in ranks for number in rank["files"]})
        bounds = {"first_rank": ranks[0]["rank"], "last_rank": ranks[-1]["rank"]}
        with self.connection.cursor() as cursor:
            _point_events_at(cursor, [self._span_files[number] for number in files])
            cursor.execute(f"insert into coverage by name\n{_sql('coverage')}", bounds)

    def _rank_batches(self) -> Iterator[list[Row]]:
        batch: list[Row] = []
        held = 0
        for rank in self._rows(
            "select rank, spans, files from ranks where spans > 0 order by rank"
        ):
            if batch and held + rank["spans"] > SPANS_PER_SWEEP:
                yield batch
                batch, held = [], 0
            batch.append(rank)
            held += rank["spans"]
        yield batch

    def _stored_rows(self, table: str) -> Rows:
        """Importing Arrow takes longer than passing a few rows through Python."""
        rows = self._rows(f"from {table} limit {FEW_ROWS}")
        return rows if len(rows) < FEW_ROWS else self.connection.table(table).to_arrow_table()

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

    def _load(self, table: str, rows: list[Row], columns: dict[str, str]) -> None:
        self.connection.execute(
            f"create table {table} as select unnest(from_json(?, '{json.dumps([columns])}'), "
            "recursive := true)",
            [json.dumps(rows)],
        )


def _point_events_at(connection: duckdb.DuckDBPyConnection, files: list[BulkFile]) -> None:
    variables = {
        "paths": [exact_pattern(file.path) for file in files],
        "file_ranks": [file.rank or 0 for file in files],
        "file_offsets": [file.offset_ns for file in files],
    }
    for name, values in variables.items():
        connection.execute(f"set variable {name} = ?", [values])


def _count(value: Any, otherwise: int | None = 1) -> int | None:
    return value if isinstance(value, int) and value > 0 else otherwise


@cache
def _sql(name: str) -> str:
    return (files("tracker") / "sql" / "summaries" / f"{name}.sql").read_text(encoding="utf-8")
