"""Merging what a run's files say into one record."""

import itertools

from tracker.ingest.clocks import put_on_one_clock
from tracker.ingest.options import IngestOptions
from tracker.ingest.precedence import strength, strongest
from tracker.ingest.tables import merge_tables
from tracker.ingest.timing import set_times
from tracker.number_lists import number_ranges
from tracker.readers import Reading
from tracker.records import Facts, RunRecord, Status, as_dicts

_WORST_FIRST: list[Status] = ["failed", "running", "incomplete", "finished"]
# Beyond this a world size is a fault in the file, not a job.
_RANKS_AT_MOST = 2**20


def assemble(
    record: RunRecord, readings: list[Reading], options: IngestOptions, file_time_ns: int
) -> None:
    if record.made_by == "ingest" and record.experiment == IngestOptions.experiment:
        record.experiment = next(
            (r.experiment for r in readings if r.experiment), record.experiment
        )
    given_start = options.started_ns()
    record.warnings += put_on_one_clock(readings, options.timezone, given_start or file_time_ns)
    readings = sorted(readings, key=strength)
    record.found = _merged_facts(record.found, readings)
    _number_ranks(record, [reading for reading in readings if reading.role == "trace"])
    merge_tables(record, readings[::-1])
    set_times(record, readings, given_start, file_time_ns)


def _merged_facts(facts: Facts, readings: list[Reading]) -> Facts:
    for reading in readings:
        facts = facts.overlaid(reading.facts)
    hosts = [host for reading in readings for host in reading.facts.hosts or []]
    if logged_ranks := {each.rank for each in readings if each.role == "log"} - {None}:
        facts.ranks = max(facts.ranks or 0, len(logged_ranks))
    facts.hosts = list(dict.fromkeys(hosts)) or None
    with_status = [reading for reading in _not_resumed(readings) if reading.facts.status]
    traces = [reading for reading in with_status if reading.role == "trace"]
    statuses = {reading.facts.status for reading in strongest(with_status) + traces}
    facts.status = next((status for status in _WORST_FIRST if status in statuses), None)
    return facts


def _not_resumed(readings: list[Reading]) -> list[Reading]:
    """How a rank's log ended no longer counts once the rank has started another."""
    logs = [each for each in readings if each.role == "log" and each.job and each.first_ns]
    logs.sort(key=lambda each: each.first_ns or 0)
    restart = {(each.format, each.job, each.rank): each.first_ns or 0 for each in logs}
    return [
        each
        for each in readings
        if not (each.last_ns and each.last_ns < restart.get((each.format, each.job, each.rank), 0))
    ]


def _number_ranks(record: RunRecord, traces: list[Reading]) -> None:
    """Files that name no rank take the free numbers, in the order of their names."""
    named = {trace.rank for trace in traces if trace.rank is not None}
    free = (rank for rank in itertools.count() if rank not in named)
    for trace in traces:
        rank = next(free) if trace.rank is None else trace.rank
        for file in trace.bulk:
            file.rank = rank
        if "ranks" in trace.tables:
            trace.tables["ranks"] = [
                {"rank": rank} | row for row in as_dicts(trace.tables["ranks"])
            ]
    world_size = min(max((trace.world_size or 0 for trace in traces), default=0), _RANKS_AT_MOST)
    if named and (missing := sorted(set(range(world_size)) - named)):
        record.warnings.append(
            f"{'Ranks' if missing[1:] else 'Rank'} {number_ranges(missing)} of {world_size} "
            f"{'are' if missing[1:] else 'is'} missing. A file ingested later joins this run."
        )
