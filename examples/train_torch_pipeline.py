"""Trains a small network with torch.distributed.pipelining, on four CPU processes.

    python examples/train_torch_pipeline.py --order gpipe --profile traces/gpipe
    python examples/train_torch_pipeline.py --order order.csv --name best

With --profile it writes PyTorch's profiler traces, and otherwise it logs a Tracker run. Sleeps
stand in for GPUs, so that passes take a set time however few cores there are. One rank is slow.
"""

import argparse
import os
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import pipelining

import tracker
from tracker.live.orders import load_order

RANKS, LAYERS, WIDTH = 4, 8, 16
SLOW_RANK, SLOWNESS = 2, 1.5
# PyTorch's own schedules, with the stages that a rank holds in each.
SCHEDULES: dict[str, tuple[Any, Callable[[int], list[int]]]] = {
    "gpipe": (pipelining.ScheduleGPipe, lambda rank: [rank]),
    "1f1b": (pipelining.Schedule1F1B, lambda rank: [rank]),
    "interleaved": (pipelining.ScheduleInterleaved1F1B, lambda rank: [rank, RANKS + rank]),
    "interleaved-zero-bubble": (
        pipelining.ScheduleInterleavedZeroBubble,
        lambda rank: [rank, RANKS + rank],
    ),
    "zbv": (pipelining.ScheduleZBVZeroBubble, lambda rank: [rank, 2 * RANKS - 1 - rank]),
}


class SleepInBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, seconds: float) -> torch.Tensor:
        context.seconds = seconds
        return tensor.clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        time.sleep(context.seconds)
        return gradient, None


class Layer(torch.nn.Module):
    """Takes `seconds` for each of its output, its input's gradient and its weight's gradient."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds
        self.weight = torch.nn.Parameter(torch.randn(WIDTH, WIDTH) / WIDTH)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        time.sleep(self.seconds)
        product = inputs @ SleepInBackward.apply(self.weight, self.seconds)
        return inputs + SleepInBackward.apply(product, self.seconds).tanh()


def build_schedule(rank: int, options: argparse.Namespace) -> tuple[Any, list[Any]]:
    torch.manual_seed(0)
    pass_s = options.pace_ms / 1000 * (SLOWNESS if rank == SLOW_RANK else 1)
    model = torch.nn.Sequential(*(Layer(pass_s * RANKS / LAYERS) for _ in range(LAYERS)))

    def build_stages(own: list[int], count: int) -> list[Any]:
        size, device = LAYERS // count, torch.device("cpu")
        return [
            pipelining.PipelineStage(model[stage * size : (stage + 1) * size], stage, count, device)
            for stage in own
        ]

    loss = torch.nn.functional.mse_loss
    if options.order in SCHEDULES:
        schedule, stages_of = SCHEDULES[options.order]
        stages = build_stages(stages_of(rank), RANKS * len(stages_of(rank)))
        return schedule(stages if stages[1:] else stages[0], options.microbatches, loss), stages
    order = load_order(options.order)
    stages = build_stages(order.stages_of(rank), order.stages)
    return order.schedule(stages, loss_fn=loss, n_microbatches=options.microbatches), stages


def train(rank: int, options: argparse.Namespace, rendezvous: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", rendezvous, rank=rank, world_size=RANKS)
    schedule, stages = build_schedule(rank, options)
    optimizer = torch.optim.SGD([p for stage in stages for p in stage.submod.parameters()], lr=0.5)
    inputs, targets = torch.randn(2, 4 * options.microbatches, WIDTH)

    def train_step(step: int) -> float:
        losses: list[torch.Tensor] = []
        optimizer.zero_grad()
        schedule.step(*[inputs] if stages[0].is_first else [], target=targets, losses=losses)
        loss = torch.stack(losses).mean().detach() if losses else torch.zeros(())
        dist.all_reduce(loss)
        optimizer.step()
        if rank == 0:
            print(f"step {step} loss {loss:.6f}", flush=True)
        return loss.item()

    if options.profile:
        with torch.profiler.profile(
            schedule=torch.profiler.schedule(wait=0, warmup=1, active=options.steps - 1, repeat=1),
            on_trace_ready=torch.profiler.tensorboard_trace_handler(options.profile),
        ) as profiler:
            for step in range(1, options.steps + 1):
                train_step(step)
                profiler.step()
    else:
        with tracker.start_run(options.experiment, options.name, rank=rank) as run:
            run.instrument(schedule, optimizer)
            for step in range(1, options.steps + 1):
                loss = train_step(step)
                if rank == 0:
                    run.log({"loss": loss}, step=step)
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--order", required=True, help=f"{', '.join(SCHEDULES)}, or a CSV file")
    parser.add_argument("--profile", metavar="FOLDER", help="where to write profiler traces")
    parser.add_argument("--experiment", default="torch")
    parser.add_argument("--name", help="of the run")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--microbatches", type=int, default=8)
    parser.add_argument("--pace-ms", type=float, default=50, help="a rank's forward pass")
    options = parser.parse_args()
    os.environ.setdefault("TRACKER_RUN_ID", uuid.uuid4().hex)
    # The ranks talk over this machine's loopback interface only.
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with tempfile.TemporaryDirectory() as folder:
        arguments = options, f"file://{folder}/rendezvous"
        torch.multiprocessing.start_processes(train, arguments, RANKS, start_method="fork")


if __name__ == "__main__":
    main()
