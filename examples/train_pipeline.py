#!/usr/bin/env python3
"""Train a residual network in numpy, cut into pipeline stages with one process for each.

    python train_pipeline.py --output runs/gpipe-4 --order gpipe --microbatches 4

That starts every rank. A launcher may instead start one process for each rank on one machine, and
set RANK, WORLD_SIZE and MASTER_PORT. Each rank writes a trace in DT-FM's format, and the last one
logs the loss. The order and the number of stages change the timing, not what is learnt.
"""

from __future__ import annotations

import argparse
import json
import os
import queue
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A rank stands for one device, so it gets one core. numpy reads these as it loads.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
    os.environ.setdefault(variable, "1")

import numpy as np  # noqa: E402

LOOPBACK = "127.0.0.1"
MEETING_TIMEOUT_S = 60
CLASSES = 10
LANES = {
    "forward-recv": 1,
    "forward-compute": 2,
    "forward-send": 3,
    "backward-recv": 4,
    "backward-compute": 5,
    "backward-send": 6,
    "optimizer-step": 7,
}


class Trace:
    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.events: list[dict] = []
        self.zero_ns = time.time_ns() - time.perf_counter_ns()

    @contextmanager
    def span(self, lane: str, name: str, microbatch: int | None = None) -> Iterator[None]:
        start_ns = time.perf_counter_ns()
        yield
        event = {"name": name, "ph": "X", "pid": self.rank, "tid": f"{LANES[lane]}. {lane}"}
        event["ts"] = (self.zero_ns + start_ns) // 1000
        event["dur"] = (time.perf_counter_ns() - start_ns) // 1000
        if microbatch is not None:
            event["args"] = {"micro-batch": microbatch}
        self.events.append(event)


class Neighbour:
    """A link to the stage before or after. Threads move the bytes while this rank computes."""

    def __init__(self, link: socket.socket, shape: tuple[int, int], trace: Trace) -> None:
        link.settimeout(None)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.link, self.shape, self.trace = link, shape, trace
        self.inbox: queue.SimpleQueue = queue.SimpleQueue()
        self.outbox: queue.SimpleQueue = queue.SimpleQueue()
        self.sender = threading.Thread(target=self._send_all, daemon=True)
        self.sender.start()
        threading.Thread(target=self._receive_all, daemon=True).start()

    def send(self, values: np.ndarray, direction: str, microbatch: int) -> None:
        self.outbox.put((values, direction, microbatch))

    def receive(self, direction: str, microbatch: int) -> np.ndarray:
        with self.trace.span(f"{direction}-recv", "recv", microbatch):
            values = self.inbox.get()
        if values is None:
            raise ConnectionError("a neighbouring rank stopped")
        return values

    def finish(self) -> None:
        self.outbox.put(None)
        self.sender.join()

    def _send_all(self) -> None:
        for values, direction, microbatch in iter(self.outbox.get, None):
            with self.trace.span(f"{direction}-send", "send", microbatch):
                self.link.sendall(values.data)

    def _receive_all(self) -> None:
        try:
            while True:
                values = np.empty(self.shape, np.float32)
                if self.link.recv_into(values.data, 0, socket.MSG_WAITALL) < values.nbytes:
                    return
                self.inbox.put(values)
        finally:
            self.inbox.put(None)


def meet(rank: int, ranks: int, port: int) -> tuple[socket.socket | None, socket.socket | None]:
    """Links to the previous and next rank. Rank 0 tells each where its previous one listens."""
    socket.setdefaulttimeout(MEETING_TIMEOUT_S)
    with socket.create_server((LOOPBACK, 0 if rank else port), backlog=ranks) as listener:
        if rank == 0:
            callers, ports = {}, {0: port}
            for _ in range(ranks - 1):
                caller = listener.accept()[0]
                number, ports[number] = struct.unpack("!HH", caller.recv(4, socket.MSG_WAITALL))
                callers[number] = caller
            for number, caller in callers.items():
                with caller:
                    caller.sendall(struct.pack("!H", ports[number - 1]))
            previous = None
        else:
            with call(port) as first:
                first.sendall(struct.pack("!HH", rank, listener.getsockname()[1]))
                previous = call(struct.unpack("!H", first.recv(2, socket.MSG_WAITALL))[0])
        return previous, listener.accept()[0] if rank < ranks - 1 else None


def call(port: int) -> socket.socket:
    deadline = time.monotonic() + MEETING_TIMEOUT_S
    while True:
        try:
            return socket.create_connection((LOOPBACK, port))
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


class Stage:
    """Layers of x + tanh(x W). The last stage reads its first columns as class scores."""

    def __init__(self, rank: int, options: argparse.Namespace) -> None:
        first, width = rank * options.layers, options.width
        generators = [np.random.default_rng([0, first + n]) for n in range(options.layers)]
        scale = 0.1 / width**0.5
        self.weights = [scale * g.standard_normal((width, width), np.float32) for g in generators]
        self.gradients = [np.zeros_like(weights) for weights in self.weights]
        self.held: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}

    def forward(self, microbatch: int, values: np.ndarray) -> np.ndarray:
        self.held[microbatch] = []
        for weights in self.weights:
            change = np.tanh(values @ weights)
            self.held[microbatch].append((values, change))
            values = values + change
        return values

    def backward(self, microbatch: int, gradient: np.ndarray) -> np.ndarray:
        for layer, (values, change) in reversed(list(enumerate(self.held.pop(microbatch)))):
            inner = gradient * (1 - change * change)
            self.gradients[layer] += values.T @ inner
            gradient = gradient + inner @ self.weights[layer].T
        return gradient

    def update(self, rate: float) -> None:
        for weights, gradient in zip(self.weights, self.gradients, strict=True):
            weights -= rate * gradient
            gradient.fill(0)


class Data:
    """Noisy points around one centre for each class. Any rank can work out a batch's labels."""

    def __init__(self, samples: int, width: int) -> None:
        generator = np.random.default_rng(1)
        self.labels = generator.integers(CLASSES, size=(64, samples))
        self.centres = 0.15 * generator.standard_normal((CLASSES, width), np.float32)
        self.noise = generator.standard_normal((61, samples, width), np.float32)

    def inputs(self, batch: int) -> np.ndarray:
        return self.centres[self.targets(batch)] + self.noise[batch % len(self.noise)]

    def targets(self, batch: int) -> np.ndarray:
        return self.labels[batch % len(self.labels)]


def cross_entropy(outputs: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean loss, and its gradient."""
    scores, rows = outputs[:, :CLASSES], np.arange(len(labels))
    chances = np.exp(scores - scores.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    loss = -np.log(chances[rows, labels]).mean()
    chances[rows, labels] -= 1
    gradient = np.zeros_like(outputs)
    gradient[:, :CLASSES] = chances / len(labels)
    return float(loss), gradient


class Rank:
    def __init__(self, rank: int, options: argparse.Namespace, port: int) -> None:
        self.rank, self.options, self.trace = rank, options, Trace(rank)
        self.stage, self.data = Stage(rank, options), Data(options.samples, options.width)
        self.previous, self.next = (
            link and Neighbour(link, (options.samples, options.width), self.trace)
            for link in meet(rank, options.stages, port)
        )
        self.losses: dict[int, tuple[float, np.ndarray]] = {}

    def step(self, step: int) -> None:
        """GPipe runs every forward pass first. 1F1B runs only enough to fill the later stages."""
        count = self.options.microbatches
        ahead = count if self.options.order == "gpipe" else self.options.stages - 1 - self.rank
        for turn in range(count + ahead):
            if turn < count:
                self.forward(turn, batch=step * count + turn)
            if turn >= ahead:
                self.backward(turn - ahead)
        with self.trace.span("optimizer-step", "opt"):
            self.stage.update(self.options.learning_rate / count)

    def forward(self, microbatch: int, batch: int) -> None:
        received = self.previous.receive("forward", microbatch) if self.previous else None
        with self.computing("forward", microbatch, self.options.pace_ms):
            inputs = self.data.inputs(batch) if received is None else received
            outputs = self.stage.forward(microbatch, inputs)
            if not self.next:
                self.losses[microbatch] = cross_entropy(outputs, self.data.targets(batch))
        if self.next:
            self.next.send(outputs, "forward", microbatch)

    def backward(self, microbatch: int) -> None:
        if self.next:
            gradient = self.next.receive("backward", microbatch)
        else:
            gradient = self.losses[microbatch][1]
        with self.computing("backward", microbatch, 2 * self.options.pace_ms):
            gradient = self.stage.backward(microbatch, gradient)
        if self.previous:
            self.previous.send(gradient, "backward", microbatch)

    @contextmanager
    def computing(self, direction: str, microbatch: int, at_least_ms: float) -> Iterator[None]:
        with self.trace.span(f"{direction}-compute", "comp", microbatch):
            end = time.perf_counter() + at_least_ms / 1000
            yield
            if at_least_ms:
                time.sleep(max(end - time.perf_counter(), 0))

    def train(self) -> None:
        options = self.options
        for step in range(1, options.steps + 1):
            self.step(step)
            if not self.next:
                loss = sum(loss for loss, _ in self.losses.values()) / options.microbatches
                line = json.dumps({"step": step, "loss": loss, "timestamp": time.time()})
                with (options.output / "metrics.jsonl").open("w" if step == 1 else "a") as log:
                    print(line, file=log)
        for neighbour in filter(None, (self.previous, self.next)):
            neighbour.finish()
        trace_path(options, self.rank).write_text(json.dumps(self.trace.events))
        if not self.next:
            print(f"The loss is {loss:.3f} after {options.steps} steps. See {options.output}")


def trace_path(options: argparse.Namespace, rank: int) -> Path:
    """DT-FM's file names hold the job's parameters."""
    batch = f"b{options.microbatches * options.samples}_{options.samples}"
    model = f"s1_m{options.width}_l{options.layers}"
    layout = f"w{options.stages}_p{options.stages}_1_d1"
    name = f"mlp_{options.order}_{batch}_{model}_{layout}_{rank}_tidy_profiling_real.json"
    return options.output / name


def start_all_ranks(ranks: int) -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        shared = {"WORLD_SIZE": str(ranks), "MASTER_PORT": str(probe.getsockname()[1])}
    command = [sys.executable, __file__, *sys.argv[1:]]
    processes = [
        subprocess.Popen(command, env=os.environ | shared | {"RANK": str(rank)})
        for rank in range(ranks)
    ]
    failures = sum(process.wait() != 0 for process in processes)
    return 1 if failures else 0


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, required=True, help="a new folder for this run")
    parser.add_argument("--order", type=str.lower, choices=["gpipe", "1f1b"], default="gpipe")
    counts = {
        "stages": (2, "processes; WORLD_SIZE outranks it"),
        "microbatches": (4, "in each step"),
        "samples": (128, "in each microbatch"),
        "layers": (4, "in each stage"),
        "width": (512, "of each layer"),
        "steps": (30, "to train for"),
    }
    for name, (default, meaning) in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{meaning} ({default})")
    parser.add_argument("--learning-rate", type=float, default=0.02)
    parser.add_argument(
        "--pace-ms",
        type=float,
        default=0,
        help="make a forward pass last at least this long, and a backward pass twice that, as if "
        "each rank had a device of its own; for more stages than there are idle cores",
    )
    options = parser.parse_args()
    if "RANK" in os.environ:
        options.stages = int(os.environ.get("WORLD_SIZE", options.stages))
    if min(getattr(options, name) for name in counts) < 1 or options.width < CLASSES:
        parser.error(f"every count must be 1 or more, and --width at least {CLASSES}")
    return options


def main() -> int:
    options = parse_options()
    options.output.mkdir(parents=True, exist_ok=True)
    if "RANK" not in os.environ:
        return start_all_ranks(options.stages)
    rank = int(os.environ["RANK"])
    try:
        Rank(rank, options, int(os.environ.get("MASTER_PORT", 29500))).train()
    except (OSError, struct.error) as error:
        print(f"Rank {rank} of {options.stages} failed: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
