"""The lines of trainers that nobody described: a step or an epoch, a loss, and other values."""

import re
from typing import Any

from tracker.readers.logs.console.blocks import Block, Line, Shape
from tracker.readers.logs.console.descriptions import Description
from tracker.readers.logs.console.launch import Launch
from tracker.readers.logs.console.layouts import Columns, Statement
from tracker.readers.logs.console.pairs import OBJECT_START, Pair, pairs_in
from tracker.readers.logs.console.stamps import stamp_in
from tracker.readers.logs.console.statements import EVALUATION, counters_in, of_split
from tracker.readers.logs.console.step_lines import StepLines
from tracker.readers.logs.console.step_timer import Reports
from tracker.readers.logs.run import LogRun, emptied

_COUNT = r"\d+(?:,\d{3})*+(?![\w.]\d|[a-z%])"
_TO_COUNT = r"""["']?\s*+[:=#]?\s*+["'\[]?\s*+"""
STEP = re.compile(
    r"(?<![\w./-])(?:(?:global|train|training|completed)[_ /]?)?"
    rf"(?:step|iter|iteration|updates?|num_updates){_TO_COUNT}"
    rf"(?P<step>{_COUNT})(?: ?(?:/|of) *(?P<planned>{_COUNT}))?",
    re.I,
)
BATCH = re.compile(
    rf"(?:(?<![\w./-])batch{_TO_COUNT}|(?<=\d\]) *\[ *|\| +(?=\d+/ *\d+ batches))"
    rf"(?P<step>{_COUNT})"
    rf"(?: ?/ *(?P<planned>{_COUNT}))?",
    re.I,
)
EPOCH = re.compile(
    rf"(?<![\w.-])epoch{_TO_COUNT}(?P<epoch>\d+(?:\.\d+)?)(?: ?/ *(?P<planned_epochs>\d+))?", re.I
)
# A quick look for the above, in a line's shape.
COUNTED = re.compile(rb"(?:step|iter|iteration|updates?|epoch)\W*0")
# What training is judged by. Settings such as loss_scale and loss_weight are not.
MEASURE = re.compile(
    r"(?:^|[\W_])(?:loss(?:es)?|nll|ppl|perplexity|acc|accuracy|reward)"
    r"(?![a-z]|[_/](?:scal|weight|coef|type|fn|func|factor|lambda))",
    re.I,
)
# Before the counter, these show source code or a command that was echoed into the log.
CODE = re.compile(r"#|^\++ |>>>|\w\([^)]*$|^\w+ = |\s--\w|\b(?:assert|return|python3?) |^[\"'`]")
LONGEST_PREFIX = 300
LEVEL = re.compile(r"\b(?:INFO|DEBUG|WARNING)\b|\bpid=\d+\)")
NO_METRICS = {"pid", "rank", "line", "lineno", "timestamp"}

ANY_TRAINER = Description(
    "names-and-values",
    words=("oss", "OSS", "nll", "ppl", "PPL", "erplexity", "acc", "Acc", "eward"),
    fields={
        "step_time": [
            stem + unit
            for stem in ("step_time", "step-time", "iter_time", "time_per_step", "time/step", "dt")
            for unit in ("", "_s", "_ms", "(s)", "(ms)", "_(s)", "_(ms)")
        ],
        "elapsed": ["elapsed", "elapsed_s", "elapsed_time", "total_time", "train_time", "wall"],
        "samples": ["consumed_samples", "samples_seen"],
        "tokens": ["consumed_tokens", "tokens_seen", "total_tokens", "num_input_tokens_seen"],
        "tokens_per_gpu_s": ["tokens_per_sec_per_gpu", "tokens/s/gpu", "Tokens/s/device"],
    },
)
BY_EPOCH = Description(
    "epoch-values",
    words=("poch", "POCH"),
    fields={"step_time": ["epoch_time", "epoch_s", "epoch_time_s"], "elapsed": ["total_time"]},
)


class AnyTrainer(StepLines):
    fewest_reports = 2

    def __init__(self, description: Description = ANY_TRAINER) -> None:
        super().__init__(description)
        # For each epoch, the steps before it, if the count starts again in each.
        self._steps_before: dict[str, float] = {}
        # Of the latest epoch: the steps before it, its highest count, and its stated length.
        self._latest: list[float] = []

    def state(self) -> dict[str, Any]:
        return super().state() | {"steps_before": self._steps_before, "latest": self._latest}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._steps_before, self._latest = dict(state["steps_before"]), state["latest"]

    def shapes_in(self, block: Block) -> list[Shape]:
        return [s for s in super().shapes_in(block) if COUNTED.search(block.shapes[s].lower())]

    def statement_in(self, line: Line) -> Statement | None:
        text = line.as_printed
        epoch = EPOCH.search(text, line.start)
        # Beside a step, an iteration is a microbatch.
        counts = sorted(STEP.finditer(text, line.start), key=lambda f: "step" not in f[0].lower())
        step = counts[0] if counts else epoch and BATCH.search(text, epoch.end())
        counted = [found for found in (step, epoch) if found]
        # The values in a progress bar lag behind its count.
        if not counted or "%|" in text:
            return None
        first = min(found.start() for found in counted)
        opening = OBJECT_START.search(text, line.start, first + 1)
        before = text[line.start : opening.start() if opening else first]
        if len(before) > LONGEST_PREFIX or CODE.search(before):
            return None
        if text.startswith("    ") and " = " in text:
            return None
        pairs = _values(line, first, opening, counted)
        if not any(MEASURE.search(pair.name) for pair in pairs):
            return None
        counters = {k: v for found in counted for k, v in counters_in(found, 0).items()}
        heading = text[line.start : min(pair.name_span[0] for pair in pairs)]
        split = EVALUATION.search(heading[-60:].replace("_", "x").replace(".", "x"))
        if split:
            if step and step.re is BATCH:
                # It counts the batches of the evaluation.
                del counters["step"]
            pairs = of_split(pairs, split[0].strip(" [(|-"))
        trains = not all(EVALUATION.search(p.name) for p in pairs if MEASURE.search(p.name))
        return Statement(bool(step) and trains, counters, pairs)

    def number_steps(self, columns: Columns) -> None:
        import numpy as np

        counters = columns.counters
        step, epoch, planned = (counters[name] for name in ("step", "epoch", "planned"))
        is_counted = np.isfinite(step) & (epoch % 1 == 0)
        (rows,) = (columns.is_step & is_counted).nonzero()
        for same in np.split(rows, np.flatnonzero(np.diff(epoch[rows])) + 1) if len(rows) else ():
            length = float(np.nan_to_num(planned[same[-1]]))
            self._note_epoch(int(epoch[same[0]]), step[same].tolist(), length)
        for number in np.unique(epoch[is_counted]).tolist():
            before = self._steps_before.get(str(int(number)), 0)
            own = is_counted & (epoch == number)
            if before:
                counters["batch"][own], counters["batches"][own] = step[own], planned[own]
                step[own] += before

    def correct_first_reports(self, launch: Launch, reports: Reports) -> None:
        """An `elapsed` that does not build up is the length of something, and no running total."""
        first, second = [*reports.elapsed_s[:2], 0][:2]
        launch.timer.ignores_elapsed = not bool(second >= 1.2 * first)

    def _note_epoch(self, epoch: int, steps: list[float], length: float) -> None:
        if str(epoch) not in self._steps_before:
            before, highest, last_length = self._latest or (0, -1, 0)
            if steps[0] <= highest and epoch > max(map(int, self._steps_before)):
                before += max(highest + (steps[0] == 0), last_length)
            self._steps_before[str(epoch)], self._latest = before, [before, -1, 0]
        if str(epoch) == next(reversed(self._steps_before)):
            self._latest[1:] = [max(self._latest[1], *steps), length]

    def run_of(self, launch: Launch) -> LogRun:
        latest = launch.latest
        if "batch" in latest:
            latest.pop("planned", None)
        elif latest.get("epoch", 0) < latest.get("planned_epochs", 0) - 1:
            latest["planned"] = latest.get("planned", 0) * latest["planned_epochs"]
        return super().run_of(launch)


class AnyTrainerByEpoch(AnyTrainer):
    """For logs that count only epochs. Until its run is made, an epoch stands for a step."""

    def __init__(self) -> None:
        super().__init__(BY_EPOCH)

    def statement_in(self, line: Line) -> Statement | None:
        said = super().statement_in(line)
        # Any other count means that there are several such lines in an epoch.
        if not said or "step" in said.counters or re.search(r"\d \[ *\d+/\d", line.text):
            return None
        counters = {"step": said.counters["epoch"], **said.counters}
        if planned := counters.pop("planned_epochs", None):
            counters["planned"] = planned
        return Statement(True, counters, said.pairs)

    def number_steps(self, columns: Columns) -> None:
        """Epochs never start again within a launch."""

    def run_of(self, launch: Launch) -> LogRun:
        launch.latest |= {"batch": 1, "batches": 1}
        run = launch.as_run(self.description)
        run.metric_tables = [emptied(table, "step") for table in run.metric_tables]
        run.step_tables, run.first_step, run.last_step = [], None, None
        return run


def _values(
    line: Line, first: int, opening: re.Match[str] | None, counted: list[re.Match[str]]
) -> list[Pair]:
    """The pairs of the message, without the counters and the numbers in the logger's prefix."""
    text = line.as_printed
    if opening:
        pairs = pairs_in(text, opening.start())
    else:
        for found in counted:
            text = text[: found.start()] + "|" * len(found[0]) + text[found.end() :]
        prefix = [*LEVEL.finditer(text, line.start, first), stamp_in(line)]
        pairs = pairs_in(text, max([line.start, *(found.end() for found in prefix if found)]))
        # A whole number ahead of the counter is most likely a line of the source or a rank.
        pairs = [p for p in pairs if p.name_span[0] > first or "." in text[slice(*p.quantity.span)]]
    return [
        pair
        for pair in pairs
        if pair.name not in NO_METRICS
        and not pair.name.endswith(".py")
        and not any(f.start() <= pair.quantity.span[0] < f.end() for f in counted)
    ]
