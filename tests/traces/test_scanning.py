"""A large trace is scanned into templates. DuckDB's reading of each event is the reference."""

import gc
import gzip
import json
import random
import re
import weakref
from pathlib import PurePosixPath

import duckdb
import pytest

from tests.samples import START_US
from tests.traces.making import gpipe_job, profiler_text, span
from tracker.errors import BadFileError
from tracker.readers.source import SourceFile
from tracker.readers.traces import _scan, _templates, converting, pieces, rules

pytestmark = pytest.mark.slow

STAGE_RULE = {"span_rules": [{"name": r"stage(?P<stage>\d+)", "phase": "forward"}]}

# Each member's spellings. Text is JSON as it stands.
TIMES = [
    *("0", "7", "1.5", "0.0004", "0.0005", "0.9995", "12.34549", "1.0000000001", "-0", "-3.25"),
    *("1700000000000000.125", "2999999999999999.9996", "3000000000000001", "4000000000000001"),
    *("99999999999.9999", "100000000000", "1e3", "1.5E+2", "123456789012345678901234"),
    *('"12.5"', '"soon"', "null", "true", "[1]", '{"ts": 1}'),
]
IDS = ["0", "42", "999999999999999999", "1" + "0" * 19, "-1", "1.5", '"0x1f"', "null", '{"a": 1}']
TEXTS = [
    *('"forward"', '"stage3 forward"', '"ProfilerStep#4"', '"ncclKernel_AllReduce"', '""', "7"),
    *('"größe"', r'"a\"b\\"', r'"\u00e9\n"', '"}, {"', r'"\"ts\": 5"', '"#lifted#"', "null"),
]
KEYS = ['"n"', '"Input Dims"', '"ts"', '"id"', '"args"', '"größe"', r'"st\u0065p"', '""', '"size"']
KEYS += map(json.dumps, rules.ARGUMENTS_USED)
SCALARS = [*TEXTS, "3", "-2.50", "1e-3", "2E5", "true", "false", '"inf"', "9" * 30]
MEMBERS = {
    '"ph"': ['"X"'] * 6 + ['"B"', '"E"', '"i"', '"s"', '"f"', '"M"', '"C"'],
    '"name"': TEXTS,
    '"cat"': ['"kernel"', '"user_annotation"', '"cpu_op"', *TEXTS[:3]],
    '"pid"': ["0", "1", '"CPU"'],
    '"tid"': ["7", '"stream 7"', '"2. forward-compute"'],
    '"ts"': TIMES,
    '"dur"': TIMES,
    '"id"': IDS,
    '"bind_id"': IDS,
    '"bp"': ['"e"'],
    '"more"': ['{"ts": 1, "args": {"id": 2}}', "[]"],
}


def any_value(draw, depth=0):
    if depth == 0 or (depth < 3 and draw.random() < 0.2):
        keys = draw.sample(KEYS[: draw.choice([2, 5, len(KEYS)])], draw.randrange(3))
        return in_braces(draw, [(key, any_value(draw, depth + 1)) for key in keys])
    if depth < 3 and draw.random() < 0.2:
        return f"[{' , '.join(any_value(draw, depth + 1) for _ in range(draw.randrange(3)))}]"
    return draw.choice(SCALARS)


def in_braces(draw, members):
    gap = draw.choice(["", " ", "\r\n\t "])
    return f"{{{gap}{f'{gap},{gap}'.join(f'{key}{gap}:{gap}{value}' for key, value in members)}}}"


def any_event(draw):
    kept = [key for key in MEMBERS if key == '"ph"' or draw.random() < 0.8]
    members = [(key, draw.choice(MEMBERS[key])) for key in kept]
    members += [('"args"', any_value(draw, int(draw.random() < 0.1)))] * (draw.random() < 0.8)
    return in_braces(draw, draw.sample(members, len(members)))


def any_trace(draw, events):
    return f'{{"traceEvents": [{",".join(any_event(draw) for _ in range(events))}], "after": 1}}'


@pytest.fixture
def scanned(monkeypatch):
    """How many events each scan that became a span file had."""
    counts, convert = [], _templates.convert

    def counting(scan, *arguments):
        if path := convert(scan, *arguments):
            counts.append(scan.counts[0])
        return path

    monkeypatch.setattr(_templates, "convert", counting)
    return counts


@pytest.fixture
def convert(tmp_path, monkeypatch):
    def rows_of(content, large_bytes=0, trace_format="kineto", columns="*"):
        monkeypatch.setattr(converting, "LARGE_BYTES", large_bytes)
        path = tmp_path / "trace"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        source = SourceFile(PurePosixPath(path), path, tmp_path)
        try:
            found = converting.converted(source, rules.classifying_sql(STAGE_RULE, trace_format))
        except BadFileError as error:
            return str(error)
        query = (
            f"select {columns} from (select * replace (json(args) as args) from read_parquet(?))"
        )
        rows = duckdb.execute(query, [list(map(str, found.paths))]).fetchall()
        return rows, +found.faults, found.envelope

    return rows_of


def test_times_ids_and_arguments_return_to_their_events(convert, scanned):
    text = """[
        {"ph": "X", "name": "stage2", "ts": 1700000000000000.0016, "dur": 2, "args": {"a": [1]}},
        {"ph": "X", "name": "stage2", "ts": 5, "dur": 0.25, "args": {"b": "c"}},
        {"ph": "X", "name": "stage2", "ts": 6, "dur": 1, "args": {"step": 9}},
        {"ph": "s", "name": "flow", "ts": 7, "id": 31},
        {"ph": "s", "name": "flow", "ts": 8.5, "id": 32}
    ]"""
    rows, *_ = convert(text, columns="start_ns, duration_ns, step, link, args")
    assert rows == [
        (1700000000000000002, 2000, None, None, '{"a":[1],"stage":2}'),
        (5000, 250, None, None, '{"b":"c","stage":2}'),
        (6000, 1000, 9, None, '{"step":9,"stage":2}'),
        (7000, None, None, "31", None),
        (8500, None, None, "32", None),
    ]
    assert scanned == [5]


@pytest.mark.parametrize("trace_format", ["kineto", "dtfm", "chrome"])
def test_events_of_any_spelling_are_read_as_duckdb_reads_them(
    convert, scanned, monkeypatch, trace_format
):
    monkeypatch.setattr(pieces, "BLOCK_BYTES", 1_001)
    monkeypatch.setattr(_scan, "SCAN_BYTES", 200_000)
    monkeypatch.setattr(_templates, "ROW_GROUP_ROWS", 400)
    text = any_trace(random.Random(trace_format), 3_000)
    assert convert(text, 0, trace_format) == convert(text, 2**60, trace_format)
    assert sum(scanned) == 3_000 and len(scanned) > 1


@pytest.mark.parametrize("seed", range(20))
def test_a_damaged_trace_is_read_as_a_small_one_is(convert, seed):
    draw = random.Random(seed)
    content = any_trace(draw, 20).encode()
    at = draw.randrange(20, len(content))
    damage = draw.choice([b'"', b"\\", b"\0", b"\xff", b"}", b"[", b",", b"0", b"."])
    content = content[:at] + (b"" if seed % 4 == 0 else damage + content[at + seed % 2 :])
    assert convert(content) == convert(content, 2**60)


@pytest.mark.parametrize(
    "odd_event",
    [
        '{"ph": "X", "ts": 1, "ts": 2, "dur": 1}',
        r'{"ph": "X", "t\u0073": 1, "ts": 2, "dur": 1}',
        '{"ph": "X", "ts": 01, "dur": 1}',
        '{"ph": "X", "ts": 1, "dur": 1, "args": {"a": 1,}}',
        '{"ph": "X", "ts": 1, "dur": 1, "args": {"a": inf, "b": NaN, "c": 1e999}}',
        '{"ph": "X", "ts": 1, "dur": 1, "args": {"a": [1}, "b": 2]}',
        '{"ph": "X", "ts": 1, "dur": 1, "args": {"a": %s}}' % ("[" * 40 + "]" * 40),
        '{"ph": "X", "ts": 1, "dur": 1, "args": {"a": %s}}' % ("[" * 300 + "]" * 300),
        '{"ph": "i", "ts": 1,}"name": "cut in two"}',
        '{"ph": null}',
        "{}",
        "5",
    ],
)
def test_an_odd_event_amid_others_is_read_as_in_a_small_trace(convert, odd_event):
    text = f"[{json.dumps(span('a', 0, 1))}, {odd_event}, {json.dumps(span('b', 2, 1))}]"
    assert convert(text) == convert(text, 2**60)


def test_events_past_the_last_template_are_parsed_one_by_one(convert, scanned, monkeypatch):
    monkeypatch.setattr(_scan, "WAITING_BYTES_AT_MOST", 2**21)
    count = _scan.TEMPLATES_AT_MOST + 50_000
    events = (f'{{"ph": "i", "name": "{n}", "ts": {n}, "id": 1}}' for n in range(count))
    rows, faults, _ = convert(f"[{', '.join(events)}]", columns="name, start_ns")
    assert rows == [(str(n), n * 1000) for n in range(count)]
    assert (scanned, faults) == ([_scan.TEMPLATES_AT_MOST], {})


def test_a_compressed_trace_is_judged_by_the_size_it_may_expand_to(convert, scanned):
    content = gzip.compress(profiler_text([span("a", n, 1) for n in range(100)]).encode())
    rows, *_ = convert(content, 2 * len(content), columns="start_ns")
    assert (rows, scanned) == ([((START_US + n) * 1000,) for n in range(100)], [100])


def test_a_scan_that_cannot_be_used_is_freed_at_once(convert, monkeypatch):
    arrays = []
    monkeypatch.setattr(_templates, "convert", lambda scan, *_: arrays.append(weakref.ref(scan.id)))
    gc.disable()
    try:
        rows, *_ = convert(profiler_text([span("a", 0, 1)]), columns="name")
        assert (rows, [array() for array in arrays]) == ([("a",)], [None])
    finally:
        gc.enable()


def one_scan(monkeypatch, events):
    """With no more room than its text is due."""
    text = f"{''.join(events)}]".encode()
    monkeypatch.setattr(_scan, "SCAN_BYTES", 0)
    monkeypatch.setattr(_scan, "WAITING_BYTES_AT_MOST", len(text) + 1)
    [scan] = _scan.Scanner(iter([text]))
    return scan


def test_templates_that_outgrow_their_events_the_most_still_fit(monkeypatch):
    count = _scan.TEMPLATES_AT_MOST
    scan = one_scan(monkeypatch, (f'{{"ph":"{n:023}","id":1}}' for n in range(count)))
    assert list(scan.counts) == [count, count]
    assert 39 * count + 16 * count < scan.templates_at[count] * 8 <= len(scan.templates)


def test_the_loops_stop_when_tiny_events_have_filled_their_arrays(monkeypatch):
    scan = one_scan(monkeypatch, ['{"ph":1}'] * 1_000)
    assert scan.counts[0] == len(scan.template) < 1_000


def test_the_rules_read_no_argument_that_is_lifted_out():
    for trace_format in rules.CHOICES["format"]:
        sql = " ".join(rules.classifying_sql(STAGE_RULE, trace_format).values())
        assert {*re.findall(r"args ->> '(.*?)'", sql)} <= {*rules.ARGUMENTS_USED}
        assert sql.count("args") == 2 * sql.count("args ->> ") > 0


def test_a_run_is_summed_the_same_either_way(warehouse, ask, tmp_path, monkeypatch, scanned):
    warehouse.ingest([gpipe_job(tmp_path / "small")], run="small", experiment="small")
    monkeypatch.setattr(converting, "LARGE_BYTES", 0)
    monkeypatch.setattr("tracker.readers.traces.small_files.SMALL_BYTES", 0)
    warehouse.ingest([gpipe_job(tmp_path / "large")], run="large", experiment="large")
    assert len(scanned) == 3
    for view in ("spans", "ranks", "steps"):
        query = f"select * exclude (run_id, run, experiment) from {view} where run = ? order by all"
        assert ask(query, "large") == ask(query, "small") != []
    assert warehouse.check().empty


def test_without_compiled_code_every_event_is_parsed(convert, scanned, monkeypatch):
    monkeypatch.setattr(_scan, "_loops", lambda: None)
    rows, *_ = convert(profiler_text([span("a", 0, 1), span("b", 2, 1)]), columns="name")
    assert (rows, scanned) == ([("a",), ("b",)], [])
