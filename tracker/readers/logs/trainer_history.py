"""The history of a Hugging Face Trainer, which its console output and its state file both hold."""

import math

from tracker.readers.logs.entries import Entry
from tracker.readers.logs.run import LogRun, Steps
from tracker.readers.logs.values import length, seconds_in, whole_number

# Past this, `epoch` holds some other count.
MOST_EPOCHS = 10**6


def closing_entry(entries: list[Entry]) -> Entry | None:
    """The summary that the Trainer logs when training is over."""
    return next((entry for entry in reversed(entries) if "train_runtime" in entry.names), None)


def add_history(
    run: LogRun, entries: list[Entry], reached: float | None, steps: int | None
) -> None:
    """`reached` is the fractional epoch at the end. Only the run as a whole is timed."""
    run.entries = entries
    closing = closing_entry(entries)
    runtime = seconds_in(closing.get("train_runtime")) if closing else None
    if reached and reached < MOST_EPOCHS:
        # The last batch of a finished run may fall just short of the whole epoch.
        for epoch in range(1, math.floor(reached + (0.02 if closing else 0)) + 1):
            run.add_epoch(epoch, runtime if math.isclose(reached, 1, abs_tol=0.02) else None)
    if closing and runtime:
        run.facts.duration_s = runtime
        if per_second := length(closing.get("train_samples_per_second")):
            run.facts.samples = whole_number(round(per_second * runtime))
        if steps and steps > 0:
            run.steps = [Steps(steps, steps, runtime / steps)]
