"""Generated jobs, whose true figures are known from how they were made."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from tests.samples import written

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
STEP_S, BATCH, SEQUENCE = 10, 64, 4096
ENDINGS = {"preempted": "DUE TO PREEMPTION", "time_limit": "DUE TO TIME LIMIT"}


@dataclass
class Launch:
    first: int
    last: int
    start_s: int = 0
    startup_s: int = 60
    # From its last step to its last line.
    tail_s: int = 5
    cause: str | None = "preempted"
    job: int = 100

    @property
    def duration_s(self):
        return self.startup_s + (self.last - self.first + 1) * STEP_S + self.tail_s

    def after(self, step):
        elapsed = self.start_s + self.startup_s + (step - self.first + 1) * STEP_S
        return START + timedelta(seconds=elapsed)

    @property
    def steps(self):
        return range(self.first, self.last + 1)


def loss(step, launch):
    return round(8 - step / 1000 + launch.start_s / 1e7, 6)


def megatron(launch, total=60, **arguments):
    def at(moment):
        return f"{moment:%Y-%m-%d %H:%M:%S}"

    arguments = {"global_batch_size": BATCH, "seq_length": SEQUENCE, "log_interval": 1} | arguments
    lines = ["------------------------ arguments ------------------------"]
    lines += [f"  {name} {'.' * 20} {value}" for name, value in arguments.items()]
    lines += ["-------------------- end of arguments ---------------------"]
    began = START + timedelta(seconds=launch.start_s)
    lines += [f"[after megatron is initialized] datetime: {at(began)} "]
    lines += [
        f"[before the start of training step] datetime: {at(launch.after(launch.first - 1))} "
    ]
    lines += [
        f" [{at(launch.after(step))}] iteration {step:8}/{total:8} | "
        f"consumed samples: {step * BATCH:12} | "
        f"elapsed time per iteration (ms): {STEP_S * 1000}.0 | "
        f"global batch size: {BATCH:5} | lm loss: {loss(step, launch):.6E} |"
        for step in launch.steps
    ]
    end = began + timedelta(seconds=launch.duration_s)
    if launch.cause:
        lines += [
            f"slurmstepd: error: *** JOB {launch.job} ON n1 CANCELLED AT "
            f"{end:%Y-%m-%dT%H:%M:%S} {ENDINGS[launch.cause]} ***"
        ]
    else:
        lines += [f"[after training is done] datetime: {at(end)} "]
    return "\n".join(lines) + "\n"


def metric_lines(launch):
    rows = (
        {"step": step, "timestamp": launch.after(step).isoformat(), "grad_norm": step / 10}
        for step in launch.steps
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


def resumed_twice():
    """Sixty steps, stopped at 28 and 55, and resumed from the checkpoints at 20 and 40."""
    return [
        Launch(1, 28),
        Launch(21, 55, start_s=3600, cause="time_limit", job=101),
        Launch(41, 60, start_s=10800, tail_s=20, cause=None, job=102),
    ]


def write_logs(folder, launches, **arguments):
    total = launches[-1].last
    return [
        written(folder / f"slurm-{each.job}.out", megatron(each, total, **arguments))
        for each in launches
    ]
