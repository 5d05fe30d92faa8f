"""Records the passes of a `torch.distributed.pipelining` schedule as spans in a journal."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from tracker.errors import UsageError
from tracker.live.journal import Journal

# The methods through which every schedule runs a stage. Each takes the microbatch first.
PASS_METHODS = {
    "forward_one_chunk": "forward",
    "backward_one_chunk": "backward",
    "backward_weight_one_chunk": "weight",
}
NS_PER_MS = 1e6


class _HostClock:
    """Times work that is done when its call returns."""

    def __init__(self, journal: Journal) -> None:
        self.mark: Callable[[], Any] = journal.now

    def align(self) -> None:
        """Its marks are on the journal's clock already."""

    def has_passed(self, _mark: int) -> bool:
        return True

    def time_ns(self, mark: int) -> int:
        return mark


class _CudaClock:
    """Times work on a GPU with events in its stream, so that the host never waits for it."""

    def __init__(self, journal: Journal, device: Any) -> None:
        import torch

        self._cuda, self._device, self._journal = torch.cuda, device, journal
        self._idle_stream = torch.cuda.Stream(device)
        self.align()

    def align(self) -> None:
        """Tie the GPU's clock to the host's. They drift, and events count in 32-bit floats."""
        event = self._event(self._idle_stream)
        event.synchronize()
        self._origin = event, self._journal.now()

    def mark(self) -> Any:
        return self._event(self._cuda.current_stream(self._device)), self._origin

    def has_passed(self, mark: Any) -> bool:
        return bool(mark[0].query())

    def time_ns(self, mark: Any) -> int:
        event, (origin, origin_ns) = mark
        event.synchronize()
        return int(origin_ns + round(origin.elapsed_time(event) * NS_PER_MS))

    def _event(self, stream: Any) -> Any:
        event = self._cuda.Event(enable_timing=True)
        event.record(stream)
        return event


class PassRecorder:
    """Wraps one schedule's stages. Receives and sends lie outside the spans."""

    def __init__(
        self,
        journal: Journal,
        schedule: Any,
        optimizer: Any,
        first_step: int,
        steps: int | None = None,
    ) -> None:
        if steps is not None and steps < 0:
            raise UsageError(f"'steps' cannot be {steps}. Leave it out to record every step.")
        stages, optimizers = _stages_of(schedule), _optimizers_of(optimizer)
        device = stages[0].device
        self._clock = (
            _CudaClock(journal, device) if str(device).startswith("cuda") else _HostClock(journal)
        )
        self._journal = journal
        self._step = first_step - 1
        self._last_step = None if steps is None else self._step + steps
        self._step_has_ended = True
        self._has_optimizer = bool(optimizers)
        self._is_training = self._is_closed = False
        self._unwritten: deque[tuple[Any, Any, dict[str, Any]]] = deque()
        # Each entry puts back a method or removes a hook.
        self._undo: list[Callable[[], None]] = []

        self._wrap(schedule, "step", functools.partial(self._run_schedule, schedule))
        self._wrap(schedule, "_maybe_compute_loss", self._run_loss)
        for stage in stages:
            for method, phase in PASS_METHODS.items():
                self._wrap(stage, method, functools.partial(self._run_pass, stage, phase))
            # Only FSDP exchanges gradients in this method.
            if hasattr(stage.submod, "set_requires_gradient_sync"):
                self._wrap(stage, "perform_reduce_grad", self._run_sync)
        for each in optimizers:
            self._undo.append(each.register_step_pre_hook(self._before_update).remove)
            self._undo.append(each.register_step_post_hook(self._after_update).remove)

    def close(self) -> None:
        """Write the spans that the GPU has yet to finish, and stop recording."""
        while self._undo:
            self._undo.pop()()
        self._is_closed = True
        try:
            self._write(wait=True)
        except RuntimeError:  # The GPU has failed. The script's own error says how.
            self._unwritten.clear()

    def _wrap(self, owner: Any, method: str, around: Callable[..., Any]) -> None:
        if (original := getattr(owner, method, None)) is not None:
            setattr(owner, method, functools.wraps(original)(functools.partial(around, original)))
            self._undo.append(functools.partial(setattr, owner, method, original))

    def _run_schedule(
        self, schedule: Any, step: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        # `schedule.eval` also comes this way, with backward passes switched off.
        self._is_training = getattr(schedule, "_has_backward", True)
        if self._step_has_ended and self._step == self._last_step:
            self.close()
        elif self._is_training and self._step_has_ended:
            self._step += 1
            self._step_has_ended = not self._has_optimizer
            self._clock.align()
        try:
            result = step(*args, **kwargs)
        finally:
            self._is_training = False
        self._write()
        return result

    def _run_pass(
        self, stage: Any, phase: str, run: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        microbatch = args[0] if args else kwargs.get("fwd_chunk_id", kwargs.get("bwd_chunk_id"))
        return self._timed(lambda: run(*args, **kwargs), phase, microbatch, stage.stage_index)

    def _run_loss(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if len(args) < 4 or not args[0].is_last:
            return run(*args, **kwargs)
        stage, _output, _targets, microbatch = args[:4]
        return self._timed(lambda: run(*args, **kwargs), "loss", microbatch, stage.stage_index)

    def _run_sync(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self._timed(lambda: run(*args, **kwargs), "sync")

    def _before_update(self, *_hook_arguments: Any) -> None:
        self._update_start = self._clock.mark()

    def _after_update(self, *_hook_arguments: Any) -> None:
        self._end_span(self._update_start, "optimizer")
        self._step_has_ended = True
        self._write()

    def _timed(self, work: Callable[[], Any], phase: str, *labels: int | None) -> Any:
        if self._is_closed or not self._is_training:
            return work()
        start = self._clock.mark()
        result = work()
        self._end_span(start, phase, *labels)
        return result

    def _end_span(
        self, start: Any, phase: str, microbatch: int | None = None, stage: int | None = None
    ) -> None:
        span = {
            "name": phase,
            "kind": "communication" if phase == "sync" else "compute",
            "lane": "pipeline",
            "phase": phase,
            "microbatch": microbatch,
            "step": self._step,
            "args": {} if stage is None else {"stage": stage},
        }
        self._unwritten.append((start, self._clock.mark(), span))

    def _write(self, wait: bool = False) -> None:
        """Write finished spans. This waits for the end of a step, to keep I/O out of its passes."""
        clock = self._clock
        while self._unwritten and (wait or clock.has_passed(self._unwritten[0][1])):
            start, end, span = self._unwritten.popleft()
            times = {"started": clock.time_ns(start), "ended": clock.time_ns(end)}
            self._journal.append("span", **times, **span)


def _stages_of(schedule: Any) -> list[Any]:
    stages = getattr(schedule, "_stages", None) or [getattr(schedule, "_stage", None)]
    if not all(hasattr(stage, "forward_one_chunk") for stage in stages):
        raise UsageError(
            f"Cannot instrument a {type(schedule).__name__}. Give a schedule from "
            "torch.distributed.pipelining, such as Schedule1F1B(stage, ...), or time the passes "
            "with run.span."
        )
    return list(stages)


def _optimizers_of(optimizer: Any) -> list[Any]:
    optimizers = list(optimizer) if isinstance(optimizer, Iterable) else [optimizer]
    optimizers = [each for each in optimizers if each is not None]
    for each in optimizers:
        if not hasattr(each, "register_step_post_hook"):
            raise UsageError(
                f"Cannot instrument a {type(each).__name__} as an optimizer. Give a "
                "torch.optim.Optimizer or a list of them, or leave it out."
            )
    return optimizers
