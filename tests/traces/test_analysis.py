import json
import random

import pytest
from pytest import approx

from tests.samples import START_US, written
from tests.traces.making import gpipe_job, profiler_job, profiler_text, span, step_mark
from tracker.store import summaries

ALLREDUCE = "ncclKernel_AllReduce"


def test_utilisation_and_steps_match_a_count_of_microseconds(warehouse, ask, tmp_path, monkeypatch):
    monkeypatch.setattr(summaries, "SPANS_PER_SWEEP", 70)
    draw = random.Random(3).randrange
    sorts = [("gemm", "kernel"), ("ncclKernel_Broadcast", "kernel"), ("Memcpy", "gpu_memcpy")]
    ranks = [[(n % 3, draw(400), draw(1, 30)) for n in range(30)] for _ in range(3)]
    bounds = {1: range(20, 150), 2: range(150, 300), 3: range(320, 500)}
    marks = [step_mark(step, times.start, len(times)) for step, times in bounds.items()]
    events = [
        [span(sorts[s][0], at, length, sorts[s][1]) for s, at, length in rank] for rank in ranks
    ]
    warehouse.ingest(profiler_job(tmp_path / "job", *(spans + marks for spans in events)))

    for rank, spans in enumerate(ranks):
        compute, talk, copy = (
            {t for s, at, length in spans if s == sort for t in range(at, at + length)}
            for sort in range(3)
        )
        work = compute | talk | copy
        window = max(work) + 1 - min(work)
        [row] = ask(
            "select window_s * 1e6, compute_s * 1e6, communication_s * 1e6, idle_s * 1e6, "
            "overlap_fraction from rank_utilisation where rank = ?",
            rank,
        )
        overlap = len(compute & talk) / len(talk)
        assert row == approx((window, len(compute), len(talk), window - len(work), overlap))
        assert ask(
            "select round(compute_s * 1e6), round(exposed_communication_s * 1e6), "
            "round(wait_s * 1e6) from rank_steps where rank = ? order by step",
            rank,
        ) == [
            (len(compute & step), len((talk - compute) & step), len(step - work))
            for step in map(set, bounds.values())
        ]
    assert "nothing to align" in ask("select warnings::varchar from store.runs")[0][0]


def test_pipeline_steps_and_clocks_with_accumulation(warehouse, ask, tmp_path):
    skews = {1: 250_000, 2: -40_000, 3: 7, 4: 3_000_000, 5: -900}
    warehouse.ingest(gpipe_job(tmp_path / "it's [a] job*", replicas=2, skews=skews, passes=2))
    offsets = [row[0] for row in ask("select clock_offset_s from ranks order by rank")]
    assert offsets == approx([skews.get(rank, 0) / 1e6 for rank in range(6)])
    # Four passes of (2 + 2) × 10 ms and two hops, then 6 ms; a rank computes 8 × 10 + 1 ms.
    steps = ask("select step, duration_s, bubble_fraction from steps order by step")
    assert steps == [approx((step, 0.174, 1 - 81 / 174)) for step in (1, 2, 3)]
    [(run_id,)] = ask("select run_id from runs")
    assert ask(
        "select step, min(start_ns), count(*) from spans_of(?) "
        "where rank = 3 and phase = 'forward' and kind = 'compute' group by step order by step",
        run_id,
    ) == [(1, 0, 4), (2, 174_000_000, 4), (3, 348_000_000, 4)]


def test_clocks_that_cannot_be_aligned_do_not_stretch_a_step(warehouse, ask, tmp_path):
    job = gpipe_job(tmp_path / "job", skews={2: 5_000_000})
    next(job.glob("*_1_tidy*")).unlink()
    warehouse.ingest(job)
    assert ask("select clock_offset_s from ranks order by rank") == [(0,), (None,)]
    assert ask("select duration_s from steps") == [(0.09,)] * 3


@pytest.mark.parametrize(
    ("replicas", "factors", "expected"),
    [
        (1, {}, []),
        (1, {1: (1.3, 1.3)}, [(1, 1.3)]),
        (1, {2: (1.5, 1.5)}, [(2, 1.5)]),
        (1, {0: (1.2, 1.2), 2: (1.7, 1.4)}, []),
        (2, {2: (1.5, 1.5), 5: (1.5, 1.5)}, []),
        (2, {3: (1.2, 1.2)}, [(3, 1.2)]),
    ],
)
def test_stragglers_in_a_pipeline(warehouse, ask, tmp_path, replicas, factors, expected):
    warehouse.ingest(gpipe_job(tmp_path / "job", replicas=replicas, factors=factors))
    assert ask("select rank, round(slowdown, 3) from stragglers") == expected


@pytest.mark.parametrize(
    ("late", "compute", "cause"), [(0, 800, "slow compute"), (400, 400, "late to collectives")]
)
def test_the_straggler_is_the_rank_that_others_wait_for(
    warehouse, ask, tmp_path, late, compute, cause
):
    def steps(skew, begin=0, length=400):
        sizes = {"In msg nelems": 1000, "dtype": "Float", "Group size": 3}
        for step, at in enumerate(range(skew, skew + 4000, 1000)):
            yield step_mark(step, at, 1000)
            yield span("gemm", at + begin, length)
            yield span(ALLREDUCE, at + begin + length, 1000 - begin - length, **sizes)

    ranks = [steps(0), steps(70_000), steps(-5_000, late, compute)]
    warehouse.ingest(profiler_job(tmp_path / "job", *map(list, ranks)))
    assert ask("select rank, slowdown, cause from stragglers") == [(2, 2.0, cause)]
    assert ask("select clock_offset_s from ranks order by rank") == [(0,), (0.07,), (-0.005,)]
    rate = 4000 / (1400e-6 / 3)
    assert ask("select bytes, calls, bytes_per_s, bus_bytes_per_s from collectives") == [
        approx((4000, 12, rate, rate * 4 / 3))
    ]


def test_a_profiled_pipeline_is_aligned_on_sends_and_its_heavy_end_is_no_straggler(
    warehouse, ask, tmp_path
):
    skews, layers_us, head_us = [0, 2_000_000, -300, 45_000], [10, 13, 10, 10], [0, 0, 0, 200]
    ranks, now = [[] for _ in skews], 0

    def message(rank, verb, start, end, **peer):
        args = {"Collective name": verb, "Process Group Ranks": "[0, 1, 2, 3]", "Group size": 4}
        args |= {f"{side} Rank": other for side, other in peer.items()}
        ranks[rank].append(span("ncclDevKernel_SendRecv", start + skews[rank], end - start, **args))

    for step in range(3):
        begin = now
        for rank, skew in enumerate(skews):
            ranks[rank].append(step_mark(step, begin + skew, 2_000))
            if rank:
                message(rank, "recv", begin, now, Src=rank - 1)
            for length in filter(None, [layers_us[rank]] * 40 + [head_us[rank]]):
                ranks[rank].append(span("gemm", now + skew, length))
                now += length
            if rank < 3:
                message(rank, "send", now, now + 20, Dst=rank + 1)
                now += 20
        now = begin + 2_000
    warehouse.ingest(profiler_job(tmp_path / "job", *ranks))
    assert ask("select clock_offset_s, aligned_on from ranks where rank > 0 order by rank") == [
        (skew / 1e6, "sends") for skew in skews[1:]
    ]
    assert ask("select rank, slowdown from stragglers") == [(1, 1.3)]


def test_a_trace_without_device_work_is_summed_on_the_host(warehouse, ask, tmp_path):
    events = [span("aten::mm", 0, 6, "cpu_op"), span("aten::empty", 1, 1, "cpu_op")]
    events += [span("gloo:all_reduce", 8, 2, "user_annotation"), step_mark(5, 0, 12)]
    warehouse.ingest(profiler_job(tmp_path / "job", events))
    assert ask("select basis, compute_fraction, communication_s from rank_utilisation") == [
        ("host", 0.6, 2e-6)
    ]
    assert ask("select name, per_step_s from operations order by total_s desc limit 1") == [
        ("aten::mm", 6e-6)
    ]


def test_a_cut_off_rank_keeps_its_place_without_its_base_time(warehouse, ask, tmp_path):
    events = [span("gemm", 4 * 10**12 - START_US, 10)]
    for rank in (0, 1):
        text = profiler_text(events, rank, 2, baseTimeNanoseconds=1711964646 * 10**9)
        written(tmp_path / "job" / f"w{rank}.json", text[: text.rindex("]")] if rank else text)
    warehouse.ingest(tmp_path / "job")
    assert ask("select status, ranks, duration_s from runs") == [("incomplete", 2, 1e-5)]


def test_a_whole_rank_without_a_base_time_takes_its_peers(warehouse, ask, tmp_path):
    events = [span("gemm", 4 * 10**12 - START_US, 10)]
    for rank, base in enumerate([1711964646 * 10**9, None]):
        text = profiler_text(events, rank, 2, baseTimeNanoseconds=base)
        written(tmp_path / "job" / f"w{rank}.json", text)
    warehouse.ingest(tmp_path / "job")
    assert ask("select status, ranks, duration_s from runs") == [("finished", 2, 1e-5)]


@pytest.mark.parametrize("name", ["worker1.pt.trace.json", "b.json"])
def test_a_rank_that_wrote_only_a_bracket_makes_its_job_incomplete(warehouse, ask, tmp_path, name):
    written(tmp_path / "job" / "a.json", profiler_text([span("gemm", 0, 10)], 0, 2))
    written(tmp_path / "job" / name, "[")
    warehouse.ingest(tmp_path / "job")
    assert ask("select run, status, ranks from runs") == [("job", "incomplete", 1)]


def test_primus_iterations_last_as_long_as_their_slowest_rank(warehouse, ask, tmp_path):
    for rank, total in enumerate([100, 80]):
        starts = list(range(0, 64, 8))
        timings = {"total": total, "fwd_start": starts, "fwd_end": [t + 2 for t in starts]}
        timings |= {"bwd_start": [t + 4 for t in starts], "bwd_end": [t + 7 for t in starts]}
        written(tmp_path / "pp" / f"pp_rank_{rank}.json", json.dumps({1: timings, 2: timings}))
    written(tmp_path / "pp/config.json", json.dumps({"pp_size": 2, "vp_size": 2, "num_mbs": 4}))
    warehouse.ingest(tmp_path / "pp")
    assert ask("select duration_s, bubble_fraction from steps") == [approx((0.1, 0.6))] * 2
    assert ask(
        "select min(start_ns), list(microbatch order by start_ns) from spans "
        "where rank = 1 and step = 2 and phase = 'forward'"
    ) == [(100_000_000, [0, 1, 0, 1, 2, 3, 2, 3])]


@pytest.mark.parametrize(("small_run_bytes", "files"), [(2**20, 1), (0, 2)])
def test_ranks_keep_their_spans_in_one_file_or_several(
    warehouse, ask, tmp_path, monkeypatch, small_run_bytes, files
):
    monkeypatch.setattr("tracker.store.compaction.SMALL_RUN_BYTES", small_run_bytes)
    monkeypatch.setattr("tracker.readers.traces.small_files.SMALL_BYTES", 0)
    warehouse.ingest(profiler_job(tmp_path / "job", [span("a", 0, 5)], [span("b", 2, 7)]))
    assert ask("select count(*) from span_files") == [(files,)]
    assert ask("select rank, name, start_ns, duration_ns from spans order by rank") == [
        (0, "a", 0, 5_000),
        (1, "b", 2_000, 7_000),
    ]
