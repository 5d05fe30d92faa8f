"""The journals that `start_run` writes: one rank's facts, metrics, epochs and spans."""

import json
from collections import defaultdict
from typing import Any

from tracker.bulk import write_bulk
from tracker.live import journal
from tracker.readers import BadFileError, Reader, Reading, SourceFile
from tracker.records import NS_PER_S, Facts, Row, Status

# What a script logs on purpose outranks what is gleaned from its output.
AUTHORITY = 100
# A span that is named after a pipeline's phase need not say so twice.
PHASE_OF_NAME = {name: name for name in ("forward", "loss", "backward", "sync", "optimizer")} | {
    "fwd": "forward",
    "bwd": "backward",
    "allreduce": "sync",
}
WORK = {"compute", "communication", "copy"}
MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


class _Replay:
    """A journal's events, applied in order. Each has the method of its name."""

    def __init__(self, header: Row) -> None:
        self.rank: int | None = header["rank"]
        self.first_ns = self.last_ns = int(header["at"])
        self.told = Facts(hosts=[header["host"]], ranks=header["world_size"])
        self.status: Status = "incomplete"
        self.values: list[tuple[Any, ...]] = []
        self.epochs: list[Row] = []
        self.spans: list[Row] = []
        self._last_step: dict[str, int] = defaultdict(int)

    def apply(self, event: Row) -> None:
        at = int(event["at"])
        getattr(self, f"on_{event['event']}")(event, at)
        self.last_ns = max(self.last_ns, at)

    def on_facts(self, event: Row, _at: int) -> None:
        self.told = self.told.overlaid(Facts(**event["facts"]))

    def on_metrics(self, event: Row, at: int) -> None:
        given_step, epoch = event["step"], event["epoch"]
        for name, value in event["values"].items():
            step = self._last_step[name] + 1 if given_step is None else int(given_step)
            self._last_step[name] = step
            self.values.append((name, step, epoch, float(value), at))

    def on_epoch(self, event: Row, at: int) -> None:
        started = int(event["started"])
        duration_s = (at - started) / NS_PER_S
        self.epochs.append(
            {"epoch": event["epoch"], "started_at": started, "duration_s": duration_s}
        )

    def on_span(self, event: Row, at: int) -> None:
        span = {key: event[key] for key in ("name", "kind", "lane", "phase", "microbatch", "step")}
        span["phase"] = span["phase"] or PHASE_OF_NAME.get(str(span["name"]).lower())
        self.spans.append(
            span
            | {
                "is_work": span["kind"] in WORK,
                "start_ns": event["started"],
                "duration_ns": at - event["started"],
                "args": json.dumps(event["args"]) if event["args"] else None,
            }
        )

    def on_end(self, event: Row, _at: int) -> None:
        self.status = "finished" if event["status"] == "finished" else "failed"

    def on_heartbeat(self, _event: Row, _at: int) -> None:
        """Only its time matters."""

    def on_running(self, _event: Row, _at: int) -> None:
        """No writer says this. It is added to the copy that is taken in while the writer lives."""
        if self.status == "incomplete":
            self.status = "running"


def _read(source: SourceFile) -> list[Reading]:
    lines = source.lines()
    try:
        header = json.loads(next(lines))
        if header["format"] > journal.FORMAT:
            raise BadFileError("A newer Tracker wrote this journal. Upgrade, and ingest it again.")
        replay = _Replay(header)
    except MALFORMED as error:
        raise BadFileError("The journal's first line is damaged. Copy it again.") from error

    damaged = []
    for number, line in enumerate(lines, start=2):
        try:
            replay.apply(json.loads(line))
        except MALFORMED:
            # A last line without its end is being written, or its writer was killed.
            if line.strip() and line.endswith("\n"):
                damaged.append(number)
    reading = _reading(header, replay, source)
    if damaged:
        reading.warnings.append(
            f"Damaged lines were left out: {len(damaged)}, from line {damaged[0]}. "
            "The disk may have been full."
        )
    return [reading]


def _reading(header: Row, replay: _Replay, source: SourceFile) -> Reading:
    timing = Facts(
        status=replay.status,
        started_at=replay.first_ns,
        duration_s=(replay.last_ns - replay.first_ns) / NS_PER_S,
    )
    reading = Reading(
        "log",
        job=header["run_id"],
        # In a warehouse, each of a run's writers has a folder of its own.
        levels_up=int(source.path.parent.name.startswith(f"{header['run_id']}.")),
        experiment=header["experiment"],
        name=header["name"],
        rank=replay.rank,
        clock="utc",
        first_ns=replay.first_ns,
        last_ns=replay.last_ns,
        authority=AUTHORITY,
        facts=replay.told.overlaid(timing),
        tables={"metrics": _metrics(replay), "epochs": replay.epochs},
    )
    if replay.spans:
        reading.bulk = [write_bulk("spans", replay.spans, source.scratch)]
        reading.bulk[0].rank = replay.rank or 0
        reading.tables["ranks"] = [{"rank": replay.rank or 0, "host": header["host"]}]
    return reading


def _metrics(replay: _Replay) -> Any:
    if not replay.values:
        return []
    import pyarrow as pa

    types = {
        "name": "string",
        "step": "int64",
        "epoch": "double",
        "value": "double",
        "logged_at": "int64",
        "rank": "int64",
    }
    columns = [*zip(*replay.values, strict=True), [replay.rank] * len(replay.values)]
    return pa.table(dict(zip(types, columns, strict=True)), pa.schema(types.items()))


READER = Reader("journal", lambda source: source.head.startswith(journal.OPENING), _read, 100)
