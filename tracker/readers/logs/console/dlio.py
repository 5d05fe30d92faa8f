"""`dlio.log`: messages that open and close epochs, blocks and checkpoints, and time each step."""

import re
from collections import Counter

from tracker.readers.logs.console.blocks import Line
from tracker.readers.logs.console.grammar import Grammar
from tracker.readers.logs.entries import Entry
from tracker.readers.logs.run import LogRun, Steps
from tracker.readers.logs.values import NUMBER, snake_case, time_in
from tracker.readers.source import SourceFile

_SECONDS = r"(\d{1,8}(?:\.\d+)?(?:e-\d+)?) ?s"
_STAMP = r"T\d\d:\d\d:\d\d(?:\.\d+)? "
LAUNCH = re.compile(r"Running DLIO (?:\[[^]]*\] )?with (\d{1,9}) process")
EDGE = re.compile(
    rf"{_STAMP}(Starting|Ending) (epoch|block|eval|(?:saving |loading )?checkpoint)\b"
    rf"(?: (\d{{1,9}})\b)?(?:.* completed in {_SECONDS})?"
)
STEP = re.compile(
    rf"{_STAMP}Rank (\d{{1,6}}) step \d+:? (loaded|processed) (\d{{1,9}}) samples in {_SECONDS}"
)
BLOCK_RESULT = re.compile(rf"Epoch (\d{{1,9}}) (?:- Block \d+ )?(\[\w+\] [^:]+): ({NUMBER})")
RUN_RESULT = re.compile(rf"\[METRIC\] ((?:Training|Eval|Checkpoint) [^:]+): ({NUMBER})")
CLOSING = re.compile(r"Saved outputs in|outputs saved in|\[METRIC\] ")
PHASE_KINDS = {"block": "train", "eval": "eval", "checkpoint": "checkpoint"}


class Dlio(Grammar):
    triggers = (
        *("Running DLIO", "Starting ", "Ending ", " samples in ", "[METRIC]"),
        *("[Training]", "[Eval]", "Generation done", "Saved outputs", "outputs saved"),
    )

    def __init__(self, source: SourceFile) -> None:
        super().__init__(source)
        self._benchmarks = [_Benchmark()]

    def hear(self, line: Line) -> None:
        if self._benchmarks[-1].is_left_by(line.text):
            self._benchmarks.append(_Benchmark())
        self._benchmarks[-1].hear(line)

    def is_whole(self, text: str) -> bool:
        return text.endswith(("]", " s", ")", "=", "json", "done"))

    def runs(self) -> list[LogRun]:
        return [benchmark.finish() for benchmark in self._benchmarks if benchmark.is_dlio]


class _Benchmark:
    def __init__(self) -> None:
        self.run = LogRun("dlio", clock="local", job="dlio", authority=1)
        self.is_dlio = False
        # The first and the latest.
        self._times: list[int] = []
        self._epoch: int | None = None
        self._open: dict[str, int | None] = {}
        self._steps_done: Counter[int] = Counter()
        self._slowest: dict[int, Steps] = {}
        self._samples = 0
        self._generated_data = self._closed = False

    def is_left_by(self, text: str) -> bool:
        if "Running DLIO" in text:
            return self._epoch is not None or self._generated_data
        found = EDGE.search(text) if "Starting epoch" in text else None
        return bool(found and found[3] and self._epoch and int(found[3]) <= self._epoch)

    def hear(self, line: Line) -> None:
        text, at = line.text, time_in(line.text)
        if found := STEP.search(text):
            self._hear_step(int(found[1]), found[2], int(found[3]), float(found[4]), at)
        elif found := EDGE.search(text):
            self._hear_edge(found, at)
        elif found := LAUNCH.search(text):
            self.is_dlio, self.run.facts.ranks = True, int(found[1])
        elif found := BLOCK_RESULT.search(text):
            values = {f"block_{snake_case(found[2])}": float(found[3])}
            self.run.entries.append(Entry(values, epoch=int(found[1]), at=at))
        elif found := RUN_RESULT.search(text):
            self.run.entries.append(Entry({snake_case(found[1]): float(found[2])}))
        elif "Generation done" in text:
            self._generated_data = True
        elif not CLOSING.search(text):
            return
        self._closed |= CLOSING.search(text) is not None
        self.run.first_line, self.run.last_line = self.run.first_line or line.number, line.number
        if at is not None:
            self._times[1:] = [at]

    def _hear_edge(self, found: re.Match[str], at: int | None) -> None:
        edge, name, number, seconds = found.groups()
        name = name.split()[-1]
        self.is_dlio |= " steps " in found.string or "number of steps" in found.string
        if edge == "Starting":
            self._open[name] = at
            if name == "epoch" and number:
                self._epoch = int(number)
        elif name in self._open:
            start = self._open.pop(name)
            if name in PHASE_KINDS:
                self.run.add_phase(PHASE_KINDS[name], self._epoch, start, at)
            elif self._epoch is not None:
                self.run.add_epoch(self._epoch, float(seconds) if seconds else None, start)

    def _hear_step(
        self, rank: int, verb: str, samples: int, seconds: float, at: int | None
    ) -> None:
        self.is_dlio = True
        if "eval" in self._open:
            return
        # The log's own numbers restart every epoch.
        step = self._steps_done[rank] + 1
        name = f"{verb}_s"
        self.run.entries.append(
            Entry({name: seconds}, step=step, epoch=self._epoch, rank=rank, at=at)
        )
        if verb == "processed":
            self._steps_done[rank] = step
            self._samples += samples
            if step not in self._slowest or seconds > self._slowest[step].mean_s:
                self._slowest[step] = Steps(step, 1, seconds, self._epoch, at)

    def finish(self) -> LogRun:
        run, facts = self.run, self.run.facts
        for name, start in self._open.items():
            if name in PHASE_KINDS:
                run.add_phase(PHASE_KINDS[name], self._epoch, start, None)
        run.steps = list(self._slowest.values())
        facts.ranks = facts.ranks or len(self._steps_done) or None
        facts.samples = self._samples or None
        if self._times:
            run.last_from(self._times[0], self._times[-1])
        if self._generated_data and self._epoch is None:
            # Its processes wrote files, and stand for no accelerators.
            facts.ranks = None
            run.warnings.append("DLIO only generated data in this run, so it has no epochs.")
        elif not self._closed and (self._open or not run.epochs or self._reports_blocks()):
            facts.status = "incomplete"
        return run

    def _reports_blocks(self) -> bool:
        """The versions that do so also close the log with a summary. Older ones just stop."""
        return any(entry.names[0].startswith("block_") for entry in self.run.entries)
