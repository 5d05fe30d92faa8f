"""The launches in a table's or a JSON log's entries, and how far each got."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from tracker.readers.logs.entries import Entry
from tracker.readers.logs.launches import WAITED, first_trained_step, is_wait
from tracker.readers.logs.metric_writers import MetricWriter
from tracker.readers.logs.repeats import by_step
from tracker.readers.logs.run import LogRun
from tracker.readers.logs.timeline import most_frequent, runs_of, trains

# Fields that state the plan, and what each counts.
PLANS = {
    **dict.fromkeys(("total_steps", "max_steps", "max_iters", "num_training_steps"), "step"),
    **dict.fromkeys(("total_epochs", "max_epochs", "num_epochs", "epochs"), "epoch"),
}
STEPS_TO_JUDGE_BY = 6


def launches_of(format: str, entries: list[Entry], writer: MetricWriter) -> Iterator[LogRun]:
    if writer.training_field:
        _place_evaluations(entries)
    entries = _oldest_first(entries)
    _number_on(entries)
    for run in runs_of(format, entries):
        for launch in _split_at_pauses(run, writer):
            launch.job = writer.job
            paced = [e.step for e in most_frequent(launch.entries) if e.step is not None]
            if paced and any(trains(names) for names in {e.names for e in launch.entries}):
                launch.first_step = first_trained_step(sorted(set(paced))[:STEPS_TO_JUDGE_BY])
            yield launch


def add_status(run: LogRun) -> None:
    """Where the log states its plan, it is finished only if it got there."""
    for name, counter in PLANS.items():
        planned = run.facts.params.get(name)
        reached = sorted({getattr(entry, counter) for entry in run.entries} - {None})
        if type(planned) is not int or planned <= 0 or not reached or reached[-1] > planned + 1:
            continue
        # A counter from 0 ends one short, and the last few steps may not be due for logging.
        interval = reached[-1] - reached[-2] if len(reached) > 1 else 1
        is_done = reached[-1] + (reached[0] == 0) + max(interval - 1, 0) >= planned
        run.facts.status = "finished" if is_done else "incomplete"
        return


def _place_evaluations(entries: list[Entry]) -> None:
    """An entry with no step belongs where training had got to."""
    for earlier, entry in pairwise(entries):
        if entry.step is None:
            entry.step, entry.epoch = earlier.step, earlier.epoch


def _oldest_first(entries: list[Entry]) -> list[Entry]:
    """A table that was sorted, newest first or by a metric, is still one run."""
    places = [(entry.epoch or 0, by_step(entry), entry.rank or 0, entry.names) for entry in entries]
    paced = [(entry.epoch or 0, by_step(entry)) for entry in most_frequent(entries)]
    times = [entry.at for entry in entries if entry.at is not None]
    is_in_time_order = len(times) == len(entries) and times == sorted(set(times))
    if len(set(places)) < len(places) or paced == sorted(paced) or is_in_time_order:
        return entries
    ordered = sorted(entries, key=lambda entry: (entry.epoch or 0, by_step(entry)))
    for line, entry in enumerate(ordered):
        entry.line = line
    return ordered


def _number_on(entries: list[Entry]) -> None:
    """Makes one count of iterations that start again in each epoch."""
    paced = [e for e in most_frequent(entries) if e.step is not None and e.epoch is not None]
    spans: dict[float | None, list[float]] = {}
    for entry in paced:
        spans.setdefault(entry.epoch, []).append(by_step(entry))
    turns = list(pairwise(spans.values()))
    is_counted_anew = all(
        min(later) <= min(max(earlier), paced[0].step or 0) or min(later) < min(earlier)
        for earlier, later in turns
    )
    if not turns or not is_counted_anew or any((epoch or 0) % 1 for epoch in spans):
        return
    from_zero = min(map(min, spans.values())) == 0
    before, count = {}, 0
    for epoch, steps in spans.items():
        before[epoch], count = count, count + int(max(steps)) + from_zero
    latest = None
    for entry in entries:
        if entry.step is not None and entry.epoch in before and trains(entry.names):
            latest = entry.step = entry.step + before[entry.epoch]
        elif entry.step is not None:
            # An evaluation's counter counts its own batches.
            entry.step = latest


def _split_at_pauses(run: LogRun, writer: MetricWriter) -> Iterator[LogRun]:
    times = sorted({e.at for e in most_frequent(run.entries) if e.at is not None})
    usual = median(b - a for a, b in pairwise(times)) if len(times) >= 4 else None
    launch, latest_at, elapsed = LogRun(run.format), None, 0.0
    for entry in run.entries:
        silence = entry.at - latest_at if entry.at and latest_at else 0
        waited = usual and silence > usual and is_wait(silence, usual, trains(entry.names))
        now = entry.get("elapsed_s") or entry.get("elapsed_time") if writer.restarts_clock else None
        if waited or (now and now < elapsed):
            yield launch
            launch = LogRun(run.format, warnings=[WAITED] if waited else [])
        launch.entries.append(entry)
        latest_at, elapsed = max(latest_at or 0, entry.at or 0), now or elapsed
    yield launch
