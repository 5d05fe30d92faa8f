"""Generates the console output of jobs that restart, along with the truth about each launch."""

import random
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.logs.samples import START_S

BATCH = 8
STEP_S = 2
START_UP_S = 30
ENDINGS = {
    "preempted": "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT {iso} DUE TO PREEMPTION ***",
    "time_limit": "slurmstepd-n2: error: *** JOB 7 ON n2 CANCELLED AT {iso} DUE TO TIME LIMIT ***",
    "collective_timeout": "[rank5]:[E{glog}.000000000 ProcessGroupNCCL.cpp:600] [Rank 5] "
    "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=77)",
    "out_of_memory": "Traceback (most recent call last):\n"
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
    "E0{glog}.000000 41 torch/distributed/elastic/multiprocessing/api.py:874] failed (exitcode: 1)",
}
LINES = {
    "megatron": {
        "start": "using world size: 4, data-parallel size: 4\n"
        "  log_interval ........ {interval}\n  seq_length .......... 16\n"
        "[after megatron is initialized] datetime: {date}",
        "train": "  successfully loaded checkpoint from /c [ t 1/1 ] at iteration {step}\n"
        "[before the start of training step] datetime: {date}",
        "step": " [{date}] iteration {step:6}/{planned:6} | consumed samples: {samples:8} | "
        "elapsed time per iteration (ms): 2000.0 | global batch size: 8 | lm loss: {loss:.6E} |\n"
        "    forward-backward ........: (900.00, 9{step}.00)",
        "evaluate": " validation loss at iteration {step} | lm loss value: {loss:.6E} | \n"
        "[{date}] saving checkpoint at iteration {step} to /c\n"
        "    save-checkpoint ........: (400.00, 500.00)",
        "done": "[after training is done] datetime: {date}",
    },
    "torchtitan": {
        "start": "[titan] {date},000 - root - INFO - Starting job: é\n"
        "[titan] {date},000 - root - INFO - Trainer is initialized with local batch size 2, "
        "global batch size 8, gradient accumulation steps 1, sequence length 16, "
        "total steps {planned} (warmup 2)",
        "train": "[titan] {date},000 - root - INFO - Training starts at step {next}",
        "step": "[titan] {date},000 - root - INFO - \x1b[31mstep: {step:2}  \x1b[32mloss: "
        "{loss:7.4f}  memory: 1.21GiB(0.86%)  tps: {tps:,}  mfu: 35.00%\x1b[39m",
        "evaluate": "[titan] {date},000 - root - INFO - validate step: {step:2}  loss: {loss:7.4f}",
        "done": "[titan] {date},000 - root - INFO - Training completed",
    },
    "names-and-values": {
        "start": "{date} INFO building the model",
        "train": "{date} INFO resumed",
        "step": "{date} INFO train.py:88 step {step}/{planned} | loss {loss:.4f} | dt 2000ms",
        "evaluate": "{date} INFO eval step {step} | loss {loss:.4f}",
        "done": "{date} INFO bye",
    },
}


@dataclass
class TrueLaunch:
    started_s: int
    ended_s: int
    first_step: int
    last_step: int
    cause: str | None


def generate(chance: random.Random, format: str) -> tuple[str, list[TrueLaunch]]:
    interval, ranks = chance.choice([1, 2, 5]), chance.choice([1, 1, 3])
    # Without start lines, ranks that repeat a line must be told from a restart by their prefix.
    prefix = chance.choice(["{}: ", "[rank{}]:"] + [""] * (format != "names-and-values"))
    planned, now, saved = 40 * interval, 0, 0
    lines, launches = [], []

    def say(template: str, step: int, voices: int = ranks) -> None:
        moment = datetime.fromtimestamp(START_S + now, UTC)
        text = template.format(
            **{"date": f"{moment:%F %T}", "iso": f"{moment:%FT%T}", "glog": f"1{moment:%d %T}"},
            **{"step": step, "next": step + 1, "planned": planned, "interval": interval},
            **{"samples": step * BATCH, "loss": 9 - step / 50, "tps": 990 + step},
        )
        lines.extend(prefix.format(r) + line for line in text.split("\n") for r in range(voices))

    say_as = LINES[format]
    for cause in [*chance.choices(list(ENDINGS), k=chance.randrange(4)), None]:
        started, first = now, saved + 1
        last = saved + interval * chance.randrange(6, 10) if cause else planned
        say(say_as["start"], saved)
        now += START_UP_S
        say(say_as["train"], saved)
        for step in range(saved + interval, last + 1, interval):
            now += STEP_S * interval
            say(say_as["step"], step)
            if step % (4 * interval) == 0:
                say(say_as["evaluate"], step)
                saved = step if step < last - interval else saved
            if chance.random() < 0.1:
                lines.append(f"warning {chance.random()}: 10.0.0.1 is slow")
        now += chance.randrange(1, 600) if cause else 1
        say(ENDINGS[cause] if cause else say_as["done"], last, voices=1)
        launches.append(TrueLaunch(started, now, first, last, cause))
        now += chance.randrange(900, 20_000)
    ending = chance.choice(["\n", "\r\n"])
    return ending.join(lines) + ending, launches
