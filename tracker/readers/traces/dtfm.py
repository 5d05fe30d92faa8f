"""DT-FM's pipeline traces, whose file names hold the job's parameters."""

import re
from functools import partial
from typing import Any

from tracker.readers.reading import Reader, Reading
from tracker.readers.source import SourceFile
from tracker.readers.traces.events import (
    PRIORITY,
    Trace,
    has_events,
    read_trace,
    stops_before_an_event,
)
from tracker.readers.traces.repair import two_traces
from tracker.readers.traces.small_files import read_many

USUAL_POSTFIX = "tidy_profiling_real"

_LANE = re.compile(r'"tid"\s*:\s*"[^"]*(forward|backward)-(recv|compute|send)', re.IGNORECASE)
_NAME = re.compile(
    r"""
    (?P<prefix>
        (?P<model>.+?) _ (?P<mode>gpipe|1f1b|[a-z0-9]+(?=_b\d)) (?:_(?P<gradient_mode>[a-z_]+?))?
        _b(?P<batch_size>\d+) _(?P<micro_batch_size>\d+)
        (?:_s(?P<seq_length>\d+) | _l(?P<older_seq_length>\d+))
        _m(?P<embedding_dim>\d+) (?:_l(?P<num_layers>\d+))?
        _w(?P<world_size>\d{1,6})
        _p(?P<pipeline_group_size>[1-9]\d{0,5}) (?:_(?P<gradient_accumulate_step>\d+))?
        _d(?P<data_group_size>\d+)
    )
    _(?P<rank>\d{1,6}) (?P<fp16>_fp16)? (?P<offload>_offload)? (?:_(?P<postfix>.*?))?
    \.json (?:\.\w+)?
    """,
    re.VERBOSE | re.IGNORECASE,
)


def recognises(source: SourceFile) -> bool:
    if has_events(source):
        return bool(_LANE.search(source.head_text))
    return stops_before_an_event(source) and bool(_NAME.fullmatch(source.path.name))


def read(source: SourceFile) -> list[Reading]:
    return [_describe(source, read_trace(source, "dtfm"))]


def _describe(source: SourceFile, trace: Trace) -> Reading:
    reading = trace.reading()
    if trace.ranks:
        return reading
    pids = [count.process for count in trace.counts]
    if len(set(pids)) > 1:
        raise two_traces()
    if named := _NAME.fullmatch(source.path.name):
        _from_name(reading, named)
    elif pids and re.fullmatch(r"[0-9]{1,6}", pids[0] or ""):
        reading.rank = int(pids[0] or 0)
    return reading


def _from_name(reading: Reading, named: re.Match[str]) -> None:
    parts = named.groupdict()
    variant = "".join(parts[flag] or "" for flag in ("fp16", "offload"))
    reading.job = f"{parts['prefix']}{variant}_{parts['postfix'] or ''}".rstrip("_")
    if variant or parts["postfix"] != USUAL_POSTFIX:
        reading.name = reading.job
    reading.rank = int(parts["rank"])
    reading.world_size = int(parts["world_size"])
    reading.facts.params = _params(parts)
    stage = reading.rank % int(parts["pipeline_group_size"])
    reading.tables["ranks"] = [{"stage": stage}]


def _params(parts: dict[str, Any]) -> dict[str, Any]:
    params = {
        name.removeprefix("older_"): int(value) if value.isdecimal() else value
        for name, value in parts.items()
        if value and name not in ("prefix", "rank")
    }
    return params | {flag: bool(parts[flag]) for flag in ("fp16", "offload")}


READER = Reader(
    "dtfm",
    recognises,
    read,
    priority=PRIORITY + 1,
    read_many=partial(read_many, trace_format="dtfm", describe=_describe),
)
