import gzip
import json
from decimal import Decimal

from tests.samples import START_US
from tests.traces.making import gpipe_job, profiler_job, span


def exported(path):
    text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_text()
    return json.loads(text, parse_float=Decimal)["traceEvents"]


def of_type(events, ph):
    return sorted((e for e in events if e["ph"] == ph), key=lambda e: (e["pid"], e.get("ts", 0)))


def test_arguments_colours_counters_and_flows_survive(warehouse, cli, tmp_path):
    place = {"pid": 0, "tid": 7, "ts": START_US + 1, "cat": "ac2g", "name": "flow"}
    events = [
        span('say "é"\n', 0, 2.001, shape=[1, 2]) | {"cname": "good"},
        place | {"ph": "s", "id": 5},
        place | {"ph": "f", "id": 5, "bp": "e"},
        place | {"ph": "C", "name": "memory", "args": {"bytes": 9}},
    ]
    warehouse.ingest(profiler_job(tmp_path / "job", events, events))
    output = tmp_path / "job" / "all.json.gz"
    assert cli("export", "trace", "job", "--output", output, "--label", "it's").exit_code == 0
    merged = exported(output)
    names = [event["args"]["name"] for event in merged if event["name"] == "process_name"]
    assert names == ["it's node 0", "it's node 1"]
    kept = [(e["name"], e["ts"], e["dur"], e["cname"], e["args"]) for e in of_type(merged, "X")]
    assert kept == [('say "é"\n', 0, Decimal("2.001"), "good", {"shape": [1, 2]})] * 2
    assert [event["args"] for event in of_type(merged, "C")] == [{"bytes": 9}] * 2
    starts, ends = ([event["id"] for event in of_type(merged, ph)] for ph in "sf")
    assert starts == ends
    assert len(set(starts)) == 2
    assert "0 runs added" in cli("ingest", tmp_path / "job").stdout


def test_clocks_ranks_and_steps_can_be_chosen(warehouse, cli, tmp_path):
    warehouse.ingest(gpipe_job(tmp_path / "job", stages=2, skews={1: 500_000}))

    def optimizer_starts(**options):
        events = exported(warehouse.export_trace("job", tmp_path / "out.json", **options))
        return [(e["pid"], e["ts"]) for e in of_type(events, "X") if e["name"] == "opt_comp"]

    assert optimizer_starts(steps="2") == [(0, 67_000), (1, 67_000)]
    assert optimizer_starts(steps=[2], align=False) == [(0, 67_000), (1, 567_000)]
    assert optimizer_starts(steps="1,3", ranks=1) == [(1, 67_000), (1, 203_000)]
    refused = cli("export", "trace", "job", "-o", tmp_path / "out.json", "--steps", "7-9")
    assert (refused.exit_code, "Its steps are 1-3" in refused.stderr) == (1, True)


def test_a_thread_without_a_name_gets_one(warehouse, tmp_path):
    mark = {"ph": "i", "s": "g", "name": "Record Window End", "pid": "", "tid": "", "ts": START_US}
    warehouse.ingest(profiler_job(tmp_path / "job", [span("gemm", 0, 1), mark]), run="job")
    events = exported(warehouse.export_trace("job", tmp_path / "out.json"))
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert [names[event["tid"]] for event in of_type(events, "i")] == ["unnamed"]
