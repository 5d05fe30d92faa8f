"""PyTorch's pipeline labels, and users' own, become passes."""

import pytest

from tests.samples import written
from tests.support import read_file
from tests.traces.making import profiler_job, profiler_text, span, step_mark
from tracker.errors import TrackerError

PASSES = """
select phase, microbatch, virtual_stage, start_ns // 1000, duration_ns // 1000
from spans where phase <> 'step' and rank = ? order by start_ns, duration_ns
"""


def label(name, start, duration):
    return span(name, start, duration, "user_annotation", 100, 100)


def operator(name, start, duration, tid=100):
    return span(name, start, duration, "cpu_op", tid, 100)


def launched(at, name, start, duration, thread=100, stream=7):
    launch = span("cudaLaunchKernel", at, 1, "cuda_runtime", thread, 100, correlation=at)
    return [launch, span(name, start, duration, tid=stream, correlation=at)]


def test_a_pass_on_a_cpu_starts_when_its_input_has_arrived(warehouse, ask, tmp_path):
    events = [step_mark(1, 0, 200), label("PP:1RECV_F0", 0, 2), label("gloo:recv", 1, 29)]
    events += [label("PP:1F0", 5, 35), label("PP:1I0", 40, 10), label("PP:1W0", 50, 5)]
    events += [label("PP:(3F1;1B2)OVERLAP_F_B", 60, 50), operator("aten::mm", 61, 9)]
    events += [label("gloo:recv", 56, 34), operator("autograd::engine::evaluate_function", 91, 18)]
    events += [label("Optimizer.step#SGD.step", 120, 4)]
    warehouse.ingest(profiler_job(tmp_path / "job", events))
    assert ask(PASSES, 0) == [
        ("forward", 0, 1, 30, 10),
        ("backward", 0, 1, 40, 10),
        ("weight", 0, 1, 50, 5),
        ("forward", 1, 3, 60, 10),
        ("backward", 2, 1, 90, 20),
        ("optimizer", None, None, 120, 4),
    ]
    assert ask("select stage from ranks") == [(1,)]
    assert ask("select compute_s, basis from rank_utilisation") == [(59e-6, "host")]


def test_a_pass_on_a_gpu_is_the_work_that_its_label_launched(warehouse, ask, tmp_path):
    events = [step_mark(1, 0, 50), step_mark(2, 50, 500)]
    events += [label("Forward 0", 1, 9), label("Backward 0", 20, 10)]
    events += launched(2, "ncclDevKernel_SendRecv", 5, 95, stream=20)
    events += launched(3, "copy_in", 6, 2, stream=30)
    events += launched(4, "gemm", 100, 20) + launched(5, "gelu", 122, 8)
    events += [operator("aten::mse_loss", 11, 4), *launched(12, "mse", 130, 5)]
    events += launched(22, "gemm_grad", 200, 60, thread=101)
    events += [span("Forward 0", 5, 125, "gpu_user_annotation")]
    warehouse.ingest(profiler_job(tmp_path / "job", events))
    assert ask(PASSES, 0) == [
        ("forward", 0, None, 100, 30),
        ("loss", 0, None, 130, 5),
        ("backward", 0, None, 200, 60),
    ]
    assert ask("select distinct step from spans where category = 'pass'") == [(1,)]
    assert ask("select compute_s, basis from rank_utilisation") == [(95e-6, "device")]


@pytest.mark.parametrize("stages", [[0, 1, 2], [2, 0, 1], [0, 0, 1, 1, 2, 2], [0, 1, 2, 0, 1, 2]])
def test_gpipe_stages_are_found_whatever_the_clocks_say(warehouse, ask, tmp_path, stages):
    def rank(stage, skew):
        forward, backward = skew + 10 * stage, skew + 100 - 20 * stage
        events = [step_mark(1, skew, 200), label("Forward 0", forward, 10)]
        events += [operator("c10d::recv_", forward, 1)] * (stage > 0)
        return [*events, label("Backward 0", backward, 20)]

    ranks = [rank(stage, -1000 * n) for n, stage in enumerate(stages)]
    warehouse.ingest(profiler_job(tmp_path / "job", *ranks))
    assert ask("select list(stage order by rank) from ranks") == [(stages,)]


def test_a_rule_captures_the_microbatch_and_the_stage(warehouse, ask, tmp_path):
    rule = (
        "[[span_rules]]\nname = 'fwd s(?P<stage>\\d+) (mb)(?P<microbatch>\\d+)'\nphase = 'forward'"
    )
    written(warehouse.path / "settings.toml", rule)
    events = [label("FWD s4 mb12", 0, 5), *launched(1, "gemm", 30, 10)]
    warehouse.ingest(profiler_job(tmp_path / "job", events))
    assert ask(PASSES, 0) == [("forward", 12, 4, 30, 10)]


def test_an_unknown_capture_is_explained(tmp_path):
    path = written(tmp_path / "t.json", profiler_text([span("a", 0, 1)]))
    rules = [{"name": r"(?P<mb>\d+)", "phase": "forward"}]
    with pytest.raises(TrackerError, match=r"captures 'mb'.*microbatch, stage, step"):
        read_file(path, settings={"span_rules": rules})
