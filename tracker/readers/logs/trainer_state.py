"""`trainer_state.json`, which the Hugging Face Trainer saves with each checkpoint."""

import re
from typing import Any

from tracker.readers.logs.documents import folder_name, is_json_with, shaped_like
from tracker.readers.logs.entries import Entry
from tracker.readers.logs.run import LogRun
from tracker.readers.logs.trainer_history import add_history, closing_entry
from tracker.readers.logs.values import length, numbers_in, parameter, whole_number
from tracker.readers.reading import Reader, Reading
from tracker.readers.source import SourceFile

CHECKPOINT_FOLDER = re.compile(r"checkpoint-\d+")
PARAMETERS = ("max_steps", "num_train_epochs", "train_batch_size", "trial_name")


def recognises(source: SourceFile) -> bool:
    return is_json_with(source, "global_step", "log_history")


def read(source: SourceFile) -> list[Reading]:
    state = source.json()
    if "log_history" not in state:
        return []
    with shaped_like("a Trainer's state"):
        steps = whole_number(state["global_step"]) or 0
        # A later checkpoint knows more, and the state saved after training most.
        entries = [_entry(record) for record in state["log_history"]]
        closed = closing_entry(entries) is not None
        run = LogRun("trainer-state", job="trainer-state", authority=2 * steps + closed)
        run.last_step, planned = steps or None, whole_number(state.get("max_steps"))
        add_history(run, entries, length(state.get("epoch")), planned)
        stated = {name: state.get(name) for name in PARAMETERS} | (state.get("trial_params") or {})
        run.facts.params = {k: parameter(v) for k, v in stated.items() if v is not None}
    if closed and steps and run.first_step != 1:
        run.warnings.append(
            "It was resumed, and times only its last launch. The job's console logs have the "
            "others: ingest them, and join the runs with `tracker merge` if they stay apart."
        )
    reached_plan = steps >= (planned or steps + 1)
    run.facts.status = "finished" if closed or reached_plan else "incomplete"
    levels_up = 1 if CHECKPOINT_FOLDER.fullmatch(source.path.parent.name) else 0
    return [run.reading(folder_name(source, levels_up), levels_up)]


def _entry(record: dict[str, Any]) -> Entry:
    values = numbers_in(record)
    step, epoch = whole_number(values.pop("step", None)), length(values.pop("epoch", None))
    return Entry(values, step=step, epoch=epoch)


READER = Reader("trainer-state", recognises, read)
