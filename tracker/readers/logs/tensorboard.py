"""TensorBoard event files: scalars and hyperparameters, through tensorboardX's message classes."""

import re
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

from tracker import limits
from tracker.errors import BadFileError
from tracker.readers.logs.documents import folder_name
from tracker.readers.logs.entries import Entry
from tracker.readers.logs.run import LogRun
from tracker.readers.logs.timeline import add_timeline
from tracker.readers.logs.values import length, parameter, whole_number
from tracker.readers.reading import Reader, Reading
from tracker.readers.source import SourceFile

# A record is its length, a checksum of that, the event and a checksum of the event.
RECORD_HEADER = struct.Struct("<QI")
CHECKSUM_BYTES = 4
# Keras writes one run to these two folders, with the same tags in both.
KERAS_FOLDERS = {"train": "", "validation": "val_"}
# PyTorch's add_hparams writes to a folder named after the time.
HPARAMS_FOLDER = re.compile(r"\d{10}\.\d+")
# A process numbers the files that it opens, from 0.
LATER_FILE = re.compile(r"\.\d+\.[1-9]\d*$")
# TensorFlow's numbers for float32, float64, int32 and int64.
TENSOR_TYPES = {
    1: ("<f", "float_val"),
    2: ("<d", "double_val"),
    3: ("<i", "int_val"),
    9: ("<q", "int64_val"),
}
LATEST_S = 7 * 10**9


def recognises(source: SourceFile) -> bool:
    if b"brain.Event:" in source.head[:64]:
        return True
    # Old writers leave the version record out. An event's first field is its time.
    starts_with_time = source.head[RECORD_HEADER.size :].startswith(b"\x09")
    return starts_with_time and "tfevents" in source.path.name


def read(source: SourceFile) -> list[Reading]:
    run = LogRun("tensorboard", clock="utc", job="tensorboard")
    folder = source.path.parent.name
    prefix, opened_at = KERAS_FOLDERS.get(folder, ""), None
    with source.open() as stream:
        for event in _events(stream, run.warnings):
            at = round(event.wall_time * 10**6) * 1000 if 0 < event.wall_time < LATEST_S else None
            opened_at = opened_at or at
            if scalars := _take_values(event, run):
                values = {prefix + tag: value for tag, value in scalars.items()}
                entry = Entry(values, line=len(run.entries), step=event.step, at=at)
                run.entries.append(entry)
    if not run.entries:
        return [Reading("context", job=run.job, facts=run.facts)] if run.facts.params else []
    _assign_epochs(run.entries)
    add_timeline(run, opened_at)
    if HPARAMS_FOLDER.fullmatch(folder) and run.facts.params:
        # One writer may report many trials, each with parameters of its own.
        run.job, run.authority = None, -1
        return [run.reading(folder, levels_up=1)]
    is_beside_others = _name_after_folder(run.entries, source)
    run.authority = -1 if prefix or is_beside_others else 0
    levels_up = 1 if folder in KERAS_FOLDERS or is_beside_others else 0
    return [run.reading(folder_name(source, levels_up), levels_up)]


def _name_after_folder(entries: list[Entry], source: SourceFile) -> bool:
    """`add_scalars("loss", {"train": ...})` writes the tag `loss` to a folder `loss_train`."""
    tag, folder = entries[0].names[0], source.path.parent.name
    key = folder.removeprefix(tag.replace("/", "_") + "_")
    if key == folder or not LATER_FILE.search(source.path.name):
        return False
    if any(entry.names != (tag,) for entry in entries):
        return False
    names = (f"{tag}/{key}",)
    for entry in entries:
        entry.names = names
    return True


def _events(stream: BinaryIO, warnings: list[str]) -> Iterator[Any]:
    from google.protobuf.message import DecodeError
    from tensorboardX.proto.event_pb2 import Event

    count = 0
    try:
        while header := stream.read(RECORD_HEADER.size):
            size, _ = RECORD_HEADER.unpack(header)
            if size > limits.DOCUMENT_BYTES:
                raise DecodeError
            body = stream.read(size + CHECKSUM_BYTES)
            if len(body) < size + CHECKSUM_BYTES:
                raise EOFError
            yield Event.FromString(body[:size])
            count += 1
    except (EOFError, struct.error):
        warnings.append(f"It is cut off after {count} events, which are kept.")
    except DecodeError:
        if count <= 1:
            raise BadFileError("Its events are damaged. Copy the file again.") from None
        warnings.append(f"It is damaged after {count} events, which are kept.")


def _take_values(event: Any, run: LogRun) -> dict[str, float]:
    """The event's scalars. Any hyperparameters go to the run."""
    scalars = {}
    for value in event.summary.value:
        plugin = value.metadata.plugin_data
        if plugin.plugin_name == "hparams":
            run.facts.params |= _hyperparameters(plugin.content)
        elif value.HasField("simple_value"):
            scalars[value.tag] = value.simple_value
        elif (scalar := _scalar_in(value.tensor)) is not None:
            scalars[value.tag] = scalar
    # Lightning's stand-in for a score, always -1.
    if scalars.get("hp_metric") == -1:
        del scalars["hp_metric"]
    return scalars


def _scalar_in(tensor: Any) -> float | None:
    if tensor.dtype not in TENSOR_TYPES or tensor.tensor_shape.dim:
        return None
    layout, listed = TENSOR_TYPES[tensor.dtype]
    if len(tensor.tensor_content) == struct.calcsize(layout):
        return float(struct.unpack(layout, tensor.tensor_content)[0])
    return next(map(float, getattr(tensor, listed)), None)


def _hyperparameters(content: bytes) -> dict[str, Any]:
    from google.protobuf.message import DecodeError
    from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData

    try:
        stated = HParamsPluginData.FromString(content).session_start_info.hparams
    except DecodeError:
        return {}
    found = {}
    for name, value in sorted(stated.items()):
        if (kind := value.WhichOneof("kind")) in ("number_value", "string_value", "bool_value"):
            whole = whole_number(value.number_value) if kind == "number_value" else None
            found[name] = parameter(getattr(value, kind)) if whole is None else whole
    return found


def _assign_epochs(entries: list[Entry]) -> None:
    """A step counts epochs only where the tag says so. Lightning logs the epoch as a scalar."""
    logged = {
        entry.step: length(entry.get(tag))
        for entry in entries
        for tag in ("epoch", "train/epoch")
        if tag in entry.names
    }
    for entry in entries:
        if logged:
            entry.epoch = logged.get(entry.step)
        elif entry.names[0].startswith(("epoch_", "val_epoch_")):
            entry.epoch = entry.step


READER = Reader("tensorboard", recognises, read)
