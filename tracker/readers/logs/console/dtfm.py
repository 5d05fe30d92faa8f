"""DT-FM's output: `Rank 0 node whole iteration takes 12.34s`, and the passes before it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from tracker.readers.logs.console.blocks import Line
from tracker.readers.logs.console.grammar import Grammar
from tracker.readers.logs.entries import Entry
from tracker.readers.logs.run import LogRun, Steps
from tracker.readers.source import SourceFile

TIMING = re.compile(
    r"Rank (\d{1,6}) node (forward pass|backward pass|optimizer step|whole iteration)"
    r"(?: \d+/\d+)? takes (\d{1,8}(?:\.\d+)?)s"
)
CLOSING = re.compile(r"Finished running +(\d{1,12}) +iterations.*run time: *(\d+(?:\.\d+)?)")
METRICS = {
    "forward pass": "forward_s",
    "backward pass": "backward_s",
    "optimizer step": "optimizer_s",
    "whole iteration": "iteration_s",
}


@dataclass
class _Job:
    # The finished iterations of each rank.
    iterations: dict[int, list[Entry]] = field(default_factory=lambda: defaultdict(list))
    # What each rank's current iteration has taken so far. Accumulation repeats the passes.
    pending: dict[int, dict[str, float]] = field(default_factory=lambda: defaultdict(dict))
    closing: Entry | None = None

    def has_finished(self, rank: int) -> bool:
        return self.closing is not None and len(self.iterations[rank]) >= (self.closing.step or 0)


class DtFm(Grammar):
    triggers = (" takes ", "Finished running")

    def __init__(self, source: SourceFile) -> None:
        super().__init__(source)
        self._jobs = [_Job()]

    def hear(self, line: Line) -> None:
        for rank, phase, seconds in TIMING.findall(line.text):
            if self._jobs[-1].has_finished(int(rank)):
                self._jobs.append(_Job())
            self._hear_timing(line, int(rank), METRICS[phase], float(seconds))
        if found := CLOSING.search(line.text):
            mean = {"mean_iteration_s": float(found[2])}
            job = self._jobs[-1]
            job.closing = job.closing or Entry(mean, line=line.number, step=int(found[1]))

    def _hear_timing(self, line: Line, rank: int, name: str, seconds: float) -> None:
        job = self._jobs[-1]
        job.pending[rank][name] = job.pending[rank].get(name, 0) + seconds
        if name == "iteration_s":
            done, values = job.iterations[rank], job.pending.pop(rank)
            done.append(Entry(values, line=line.number, step=len(done) + 1, rank=rank))

    def is_whole(self, text: str) -> bool:
        # The closing mean has sixteen digits. Losing some is better than losing the line.
        return re.search(r"(s|run time: *\d+\.\d+)$", text) is not None

    def runs(self) -> list[LogRun]:
        return [_run_of(job) for job in self._jobs if any(job.iterations.values())]


def _run_of(job: _Job) -> LogRun:
    ranks = sorted(rank for rank, done in job.iterations.items() if done)
    entries = [entry for rank in ranks for entry in job.iterations[rank]]
    lines = [entry.line for entry in entries]
    run = LogRun("dtfm-output", min(lines), max(lines), job="dtfm", authority=-ranks[0])
    run.entries = entries + ([job.closing] if job.closing else [])
    # Ranks end an iteration together, so the lowest speaks for all.
    timed = enumerate(job.iterations[ranks[0]], 1)
    run.steps = [Steps(step, 1, entry.get("iteration_s") or 0) for step, entry in timed]
    # Two files that start at the same rank are two jobs.
    run.rank, run.facts.ranks = ranks[0], len(ranks)
    # Only the first pipeline stage prints the closing line.
    if job.closing or ranks[0] == 0:
        run.facts.status = "finished" if job.closing else "incomplete"
    return run
