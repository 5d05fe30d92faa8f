"""Instrumenting a schedule, on stand-ins for PyTorch and a GPU."""

import sys
from types import SimpleNamespace

import pytest

from tracker.errors import UsageError
from tracker.live.pipelines import PassRecorder

MS = 10**6


class Machine:
    """A journal with a host clock, and a GPU whose stream works through what it was given."""

    def __init__(self, device):
        self.device, self.host_ns, self.gpu_free_ns, self.spans = device, 1000 * MS, 0, []

    def now(self):
        return self.host_ns

    def append(self, _event, started, ended, phase, step, microbatch, args, **_others):
        times = started // MS - 1000, ended // MS - 1000
        self.spans.append((step, phase, microbatch, args.get("stage"), *times))

    def work(self, milliseconds):
        if self.device == "cpu":
            self.host_ns += milliseconds * MS
        else:
            self.gpu_free_ns = max(self.gpu_free_ns, self.host_ns) + milliseconds * MS

    def cuda(machine):
        class Event:
            def __init__(self, enable_timing):
                assert enable_timing

            def record(self, stream):
                self.at_ns = max(machine.host_ns, machine.gpu_free_ns if stream == "busy" else 0)

            def query(self):
                return self.at_ns <= machine.host_ns

            def synchronize(self):
                machine.host_ns = max(machine.host_ns, self.at_ns)

            def elapsed_time(self, end):
                assert self.query() and end.query()
                return (end.at_ns - self.at_ns) / MS

        return SimpleNamespace(
            Event=Event, Stream=lambda _: "idle", current_stream=lambda _: "busy"
        )


class Schedule:
    def __init__(self, machine):
        self._has_backward = True
        self._stage = SimpleNamespace(
            device=machine.device,
            stage_index=3,
            submod=None,
            forward_one_chunk=lambda _microbatch: machine.work(10),
            backward_one_chunk=lambda bwd_chunk_id: machine.work(20),
        )

    def step(self):
        self._stage.forward_one_chunk(0)
        if self._has_backward:
            self._stage.backward_one_chunk(bwd_chunk_id=0)
        return "outputs"


class Optimizer:
    def __init__(self, machine):
        self.hooks = [None, lambda: machine.work(5), None]

    def register_step_pre_hook(self, hook, place=0):
        self.hooks[place] = hook
        return SimpleNamespace(remove=lambda: self.hooks.__setitem__(place, None))

    def register_step_post_hook(self, hook):
        return self.register_step_pre_hook(hook, 2)

    def step(self):
        for hook in filter(None, self.hooks):
            hook()


def test_a_gpu_is_timed_by_its_events_and_the_host_waits_only_at_the_end(monkeypatch):
    machine = Machine("cuda:0")
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=machine.cuda()))
    schedule = Schedule(machine)
    recorder = PassRecorder(machine, schedule, None, 1)
    assert schedule.step() == "outputs"
    machine.host_ns += 12 * MS
    schedule.step()
    assert (machine.host_ns, len(machine.spans)) == (1012 * MS, 1)
    recorder.close()
    assert machine.spans == [
        (1, "forward", 0, 3, 0, 10),
        (1, "backward", 0, 3, 10, 30),
        (2, "forward", 0, 3, 30, 40),
        (2, "backward", 0, 3, 40, 60),
    ]


def test_the_optimizer_ends_a_step_and_evaluation_is_left_out():
    machine = Machine("cpu")
    schedule, optimizer = Schedule(machine), Optimizer(machine)
    recorder = PassRecorder(machine, schedule, [optimizer], 7)
    for schedule._has_backward in (True, True, False):
        schedule.step()
    optimizer.step()
    schedule._has_backward = True
    schedule.step()
    recorder.close()
    schedule.step()
    optimizer.step()
    assert [(span[0], span[1], span[4]) for span in machine.spans] == [
        (7, "forward", 0),
        (7, "backward", 10),
        (7, "forward", 30),
        (7, "backward", 40),
        (7, "optimizer", 70),
        (8, "forward", 75),
        (8, "backward", 85),
    ]


def test_it_stops_after_the_steps_that_were_asked_for():
    machine = Machine("cpu")
    schedule, optimizer = Schedule(machine), Optimizer(machine)
    PassRecorder(machine, schedule, optimizer, first_step=7, steps=2)
    for _ in range(4):
        assert schedule.step() == "outputs"
        optimizer.step()
    assert [span[0] for span in machine.spans] == [7, 7, 7, 8, 8, 8]
    assert machine.host_ns == (1000 + 4 * 35) * MS


def test_a_negative_number_of_steps_is_refused():
    machine = Machine("cpu")
    with pytest.raises(UsageError, match="'steps' cannot be -1"):
        PassRecorder(machine, Schedule(machine), None, first_step=1, steps=-1)


def test_other_objects_are_refused():
    machine = Machine("cpu")
    with pytest.raises(UsageError, match="Cannot instrument a dict"):
        PassRecorder(machine, {}, None, 1)
    with pytest.raises(UsageError, match="a float as an optimizer"):
        PassRecorder(machine, Schedule(machine), 0.1, 1)
