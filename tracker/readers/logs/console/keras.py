"""Keras: `Epoch 3/10`, then a result such as `4096/4096 - 749s - loss: 0.1983`."""

import re
from bisect import bisect
from collections import Counter
from itertools import groupby

from tracker.readers.logs.console.blocks import Line
from tracker.readers.logs.console.grammar import Grammar, following, preceding
from tracker.readers.logs.entries import Entry
from tracker.readers.logs.repeats import by_epoch, count_ranks, first_of_each, split_runs
from tracker.readers.logs.run import LogRun, Steps
from tracker.readers.logs.values import NUMBER, whole_number
from tracker.readers.source import SourceFile

HEADER = re.compile(r"\bEpoch (\d{1,9})/(\d{1,9})$")
RESULT = re.compile(
    r"(?:(?P<done>\d{1,12})/(?P<planned>\d{1,12}) +(?:\[[=>.]+\] |━+ )?|^)(?:- )?"
    r"(?P<seconds>\d{1,8}(?:\.\d+)?)s(?: [\d.]+[mu]?s/\w+)?(?P<fields> - .*)"
)
PACE = re.compile(r" (\d{1,8})([mu])s/(?:step|sample)\b")
FIELD = re.compile(rf" - ([\w./@ ]+): ({NUMBER})")
# Before version 2.2, the bar counted samples.
TRAIN_ON = re.compile(r"\bTrain on (\d{1,12}) samples")


class Keras(Grammar):
    triggers = ("Epoch ", "s - ", "s/step", "s/sample", "Train on ")
    ends_at_kill = True

    def __init__(self, source: SourceFile) -> None:
        super().__init__(source)
        self._headers: list[tuple[int, Entry]] = []
        self._results: list[Entry] = []
        self._sizes: list[tuple[int, int]] = []
        self._early_stops: list[tuple[int, bool]] = []
        # The line of the last result, if it was a bar whose time is the time that remains.
        self._last_estimate: int | None = None

    def hear(self, line: Line) -> None:
        text = line.text.rpartition("\b")[2].strip()
        if found := HEADER.search(text):
            header = Entry({}, line=line.number, epoch=int(found[1]), rank=line.rank)
            self._headers.append((int(found[2]), header))
            self._last_estimate = None
        elif found := TRAIN_ON.search(text):
            self._sizes.append((line.number, int(found[1])))
        elif text.endswith("early stopping"):
            self._early_stops.append((line.number, True))
        elif self._headers and (found := RESULT.search(text)) and found["done"] == found["planned"]:
            values = {name: float(value) for name, value in FIELD.findall(found["fields"])}
            steps, seconds = whole_number(found["done"]), float(found["seconds"])
            if not seconds and steps and (pace := PACE.search(text)):
                # An epoch under half a second is printed as 0s.
                seconds = steps * int(pace[1]) / (10**3 if pace[2] == "m" else 10**6)
            if values:
                result = Entry(
                    values, line=line.number, step=steps, rank=line.rank, seconds=seconds
                )
                # Keras 3 draws the last batch with 0s to go, and then again with the epoch's time.
                if self._last_estimate is not None and line.number <= self._last_estimate + 2:
                    self._results.pop()
                self._results.append(result)
                is_estimate = "━" in text and not float(found["seconds"])
                self._last_estimate = line.number if is_estimate else None

    def is_whole(self, text: str) -> bool:
        # Values have four decimals, and only those that start with a digit above 0 an exponent.
        return (
            re.search(r"(: -?(0|[1-9]\d+)\.\d{4}|e[-+]\d\d|/step|/epoch|stopping)$", text)
            is not None
        )

    def runs(self) -> list[LogRun]:
        fits = [
            (planned, headers)
            for planned, same_plan in groupby(self._headers, key=lambda header: header[0])
            for headers in self._fits([header for _, header in same_plan], planned)
        ]
        runs = [LogRun("keras", headers[0].line, headers[-1].line) for _, headers in fits]
        results = following(runs, ((result.line, result) for result in self._results))
        stops = following(runs, self._early_stops)
        sizes = preceding(runs, self._sizes)
        for index, (run, (planned, headers)) in enumerate(zip(runs, fits, strict=True)):
            _add_epochs(run, _paired(headers, results[index]), sizes[index])
            run.facts.ranks = count_ranks(headers, by_epoch)
            run.facts.params["epochs"] = planned
            reached_plan = bool(run.epochs) and run.epochs[-1]["epoch"] >= planned
            run.facts.status = "finished" if reached_plan or stops[index] else "incomplete"
        return [run for run in runs if run.epochs]

    def _fits(self, headers: list[Entry], planned: int) -> list[list[Entry]]:
        if planned > 1 or headers[0].rank is not None:
            return split_runs(headers, by_epoch)
        # A single epoch has no count to go by. But ranks all begin before any of them ends.
        ended = groupby(headers, key=lambda header: bisect(self._results, header.line, key=_line))
        return [list(together) for _, together in ended]


def _line(entry: Entry) -> int:
    return entry.line


def _paired(headers: list[Entry], results: list[Entry]) -> list[Entry]:
    """The results that close an epoch, with its number. Ranks' lines may come in any order."""
    begun: Counter[float] = Counter()
    ended: Counter[float] = Counter()
    waiting: list[float] = []
    paired: list[Entry] = []
    for entry in sorted(headers + results, key=_line):
        if not entry.names:
            begun[by_epoch(entry)] += 1
            waiting = sorted({*waiting, by_epoch(entry)})
            continue
        # A rank that has begun the next epoch owes no result for this one.
        waiting = [epoch for epoch in waiting if begun[epoch] > max(ended[epoch], begun[epoch + 1])]
        if waiting:
            entry.epoch = waiting[0]
            ended[waiting[0]] += 1
            paired.append(entry)
        elif paired and set(entry.names) > set(paired[-1].names):
            # A progress bar draws its last line again once validation is done.
            entry.epoch, paired[-1] = paired[-1].epoch, entry
    return paired


def _add_epochs(run: LogRun, results: list[Entry], sizes: list[int]) -> None:
    run.entries = first_of_each(results, by_epoch)
    run.last_line = max([run.last_line, *(result.line for result in results[-1:])])
    # A fit that resumes at a later epoch numbers its steps on from the earlier ones.
    steps_so_far = sum(int(by_epoch(e) - 1) * (e.step or 0) for e in run.entries[:1] if e.epoch)
    for entry in run.entries:
        epoch, steps, entry.step = int(by_epoch(entry)), entry.step, None
        run.add_epoch(epoch, entry.seconds)
        if steps and not sizes:
            entry.step = steps_so_far = steps_so_far + steps
            if entry.seconds:
                run.steps.append(Steps(steps_so_far, steps, entry.seconds / steps, epoch))
    if sizes:
        run.facts.samples = sizes[-1] * len(run.epochs)
