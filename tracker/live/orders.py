"""Runs an exported order under torch.distributed.pipelining.

order = load_order("order.csv")
stages = [PipelineStage(chunk(s), s, order.stages, device) for s in order.stages_of(rank)]
schedule = order.schedule(stages, loss_fn=loss_fn)
"""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from tracker.errors import TrackerError

TESTED_TORCH = "2.13"

_FORWARD = re.compile(r"(\d+)F(\d+)")


@dataclass(frozen=True)
class TorchOrder:
    path: Path
    # The rank that holds each stage of the model.
    rank_of: list[int]
    microbatches: int

    @property
    def stages(self) -> int:
        """How many pieces to cut the model into."""
        return len(self.rank_of)

    @property
    def ranks(self) -> int:
        return max(self.rank_of) + 1

    def stages_of(self, rank: int) -> list[int]:
        """The stages that this rank of the pipeline's process group must build."""
        if not 0 <= rank < self.ranks:
            raise TrackerError(
                f"{self.path} is for {self.ranks} ranks, so it has no rank {rank}. Pass the rank "
                "within the pipeline's process group, or plan for more ranks."
            )
        return [stage for stage, holder in enumerate(self.rank_of) if holder == rank]

    def schedule(self, stages: Any, **options: Any) -> Any:
        """Build the PyTorch schedule for this rank's `PipelineStage`, or its list of them.

        `options`, such as `loss_fn` and `scale_grads`, are those of PyTorch's own schedules.
        """
        runtime = _runtime_class()
        own = list(stages) if isinstance(stages, Sequence) else [stages]
        own.sort(key=lambda stage: stage.stage_index)
        self._check(own, options.pop("n_microbatches", self.microbatches))
        schedule = runtime(own, self.microbatches, **options)
        try:
            schedule._load_csv(str(self.path), format="compute_only")
        except (AssertionError, KeyError, RuntimeError, ValueError) as error:
            raise TrackerError(
                f"PyTorch refuses {self.path}: {str(error).splitlines()[0]}. Check it with "
                "`tracker ingest`, and write it again with `tracker export schedule`."
            ) from error
        return schedule

    def _check(self, stages: list[Any], microbatches: int) -> None:
        if not stages:
            raise TrackerError("There are no stages to run. Build those of `stages_of(rank)`.")
        rank = stages[0].group_rank
        for noun, wanted, found in (
            ("ranks", self.ranks, stages[0].group_size),
            ("stages", self.stages, stages[0].num_stages),
            ("microbatches", self.microbatches, microbatches),
        ):
            if found != wanted:
                raise TrackerError(
                    f"{self.path} is for {wanted} {noun}, but this pipeline has {found}. "
                    "Change the script, or plan again for its shape."
                )
        if (built := [stage.stage_index for stage in stages]) != self.stages_of(rank):
            raise TrackerError(
                f"{self.path} puts stages {self.stages_of(rank)} on rank {rank}, which has built "
                f"{built}. Build those of `stages_of(rank)`."
            )


def load_order(path: str | Path) -> TorchOrder:
    """Read a file of `tracker export schedule`, to learn which stages each rank builds."""
    try:
        with Path(path).open(newline="", encoding="utf-8") as file:
            rows = [_FORWARD.findall(" ".join(row)) for row in csv.reader(file)]
    except (OSError, UnicodeError, csv.Error) as error:
        raise TrackerError(f"Cannot read the order {path}: {error}.") from error
    holders = {int(stage): rank for rank, row in enumerate(rows) for stage, _ in row}
    if not rows or not all(rows) or sorted(holders) != list(range(len(holders))):
        raise TrackerError(
            f"{path} is not a PyTorch schedule, with a row of passes for each rank. "
            "Write one with `tracker export schedule REF --output order.csv`."
        )
    last = len(holders) - 1
    losses = [int(number) for stage, number in rows[holders[last]] if int(stage) == last]
    if losses != sorted(losses):
        raise TrackerError(
            f"In {path} the last stage takes its microbatches out of order, and PyTorch would "
            "pair them with the wrong losses. Number them as that stage takes them."
        )
    return TorchOrder(Path(path), [holders[stage] for stage in sorted(holders)], len(losses))


def _runtime_class() -> Any:
    try:
        return import_module("torch.distributed.pipelining.schedules")._PipelineScheduleRuntime
    except (ImportError, AttributeError) as error:
        raise TrackerError(
            f"Running an order needs the schedule runtime of torch.distributed.pipelining "
            f"({error}). Install PyTorch {TESTED_TORCH}, which Tracker is tested with."
        ) from error
