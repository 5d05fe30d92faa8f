"""Records a run of Hugging Face's Trainer: `Trainer(..., callbacks=[TrackerCallback()])`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import transformers

from tracker.live.callbacks import TrainingRecorder
from tracker.live.run import Run

# In the output folder. It lets a training that resumes there continue its run.
RUN_ID_FILE = "tracker_run_id"


class TrackerCallback(transformers.TrainerCallback):
    """Records parameters, metrics, samples, tokens, peak memory and resumes.

    It takes the arguments of `tracker.start_run`. For a text model it turns on the Trainer's
    `include_num_input_tokens_seen`, unless `count_tokens` is False.
    """

    def __init__(
        self,
        experiment: str = "default",
        name: str | None = None,
        *,
        count_tokens: bool = True,
        **options: Any,
    ) -> None:
        self._options = {"experiment": experiment, "name": name, **options}
        self._count_tokens = count_tokens
        self._recorder: TrainingRecorder | None = None
        self._first_step, self._counted_step = 1, 0
        self._dataset_size: int | None = None

    @property
    def run(self) -> Run | None:
        """The run, once training has begun, for logging more to it."""
        return self._recorder.run if self._recorder else None

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        model = parts.get("model")
        is_text = getattr(model, "main_input_name", None) == "input_ids"
        if self._count_tokens and is_text and args.include_num_input_tokens_seen in (False, "no"):
            args.include_num_input_tokens_seen = "all"
        self._first_step, self._dataset_size = state.global_step + 1, None
        self._counted_step = state.global_step
        with suppress(AttributeError, KeyError, TypeError):
            self._dataset_size = len(parts["train_dataloader"].dataset)

        id_file, resumed_id = Path(args.output_dir, RUN_ID_FILE), None
        with suppress(FileNotFoundError):
            resumed_id = id_file.read_text().strip() if state.global_step else None
        name = self._options["name"] or Path(args.run_name or args.output_dir).absolute().name
        options = self._options | {"name": name}
        self._recorder = TrainingRecorder(options, _parameters(args, model), resumed_id)
        if args.should_save and not resumed_id:
            id_file.parent.mkdir(parents=True, exist_ok=True)
            id_file.write_text(f"{self._recorder.run.run_id}\n")

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._recorder and (state.epoch or 0) % 1 == 0:
            self._recorder.start_epoch(int(state.epoch or 0) + 1)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._recorder:
            self._recorder.end_epoch(is_whole=(state.epoch or 0) % 1 == 0)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # This tells where a resumed launch began, however seldom it logs.
        if state.global_step == self._first_step and not control.should_log:
            self.on_log(args, state, control, {})

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if self._recorder is None:
            return
        metrics = {k: v for k, v in logs.items() if k not in ("epoch", "num_input_tokens_seen")}
        if state.global_step != self._counted_step:
            self._counted_step = state.global_step
            metrics["tokens"] = state.num_input_tokens_seen or None
            metrics["samples"] = (
                round(state.epoch * self._dataset_size)
                if self._dataset_size
                else state.global_step * _global_batch_size(args)
            )
        self._recorder.log(metrics, state.global_step, state.epoch)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._recorder:
            self._recorder.end_training()


def _global_batch_size(args: Any) -> int:
    return int(args.train_batch_size * args.gradient_accumulation_steps * args.world_size)


def _parameters(args: Any, model: Any) -> dict[str, Any]:
    config = getattr(model, "config", None)
    shape = config.to_diff_dict() if hasattr(config, "to_diff_dict") else {}  # type: ignore[union-attr]
    # Tokens for the Hub and the like appear here as placeholders.
    arguments = {name: value for name, value in args.to_dict().items() if name[-6:] != "_token"}
    shape = {name: value for name, value in shape.items() if name not in ("id2label", "label2id")}
    return shape | arguments | {"global_batch_size": _global_batch_size(args)}
