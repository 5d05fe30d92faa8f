"""Turns what scripts pass, such as tensors and argparse results, into plain JSON values."""

import dataclasses
import enum
import math
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

from tracker.errors import UsageError, did_you_mean


def metric_values(metrics: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """Nested names are joined with "/". None is no value, and is left out."""
    if not isinstance(metrics, Mapping):
        raise UsageError('Give metrics as a dictionary, as in run.log({"loss": 0.3}, step=10).')
    values: dict[str, float] = {}
    for name, value in metrics.items():
        if type(value) is float and type(name) is str and name.isascii():  # the usual, kept quick
            values[prefix + name] = value
        elif isinstance(value, Mapping):
            values |= metric_values(value, text(f"{prefix}{name}/"))
        elif value is not None:
            values[text(f"{prefix}{name}")] = number(value, f"{prefix}{name}")
    return values


def number(value: Any, name: str) -> float:
    if not isinstance(value, str | bytes):
        with suppress(TypeError, ValueError, OverflowError, RuntimeError):
            return float(value.item() if hasattr(value, "item") else value)
    raise UsageError(
        f"{name!r} must be a single number, not {value!r:.60}. "
        "Take an array's mean first, and record text as a parameter or a tag."
    )


def whole_number(value: Any, name: str, bits: int = 32) -> int | None:
    if value is None:
        return None
    if type(value) is not int and (real := number(value, name)).is_integer():
        value = int(real)
    if type(value) is not int or abs(value) >= 2 ** (bits - 1):
        raise UsageError(f"{name!r} must be a whole number below 2**{bits - 1}, not {value!r}.")
    return value


def choice(value: str, choices: Sequence[str], name: str) -> str:
    if value not in choices:
        raise UsageError(
            f"{name} must be one of {', '.join(choices)}, not {value!r}."
            + did_you_mean(str(value), choices)
        )
    return value


def text(value: Any) -> str:
    """Text that a database accepts: a file name in no known encoding is not."""
    return str(value).encode(errors="replace").decode()


def parameters(params: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(params) and not isinstance(params, type):
        params = dataclasses.asdict(params)
    mapping = params if isinstance(params, Mapping) else getattr(params, "__dict__", None)
    if mapping is None:
        raise UsageError("Give parameters as a dictionary, a dataclass or argparse's result.")
    return {text(name): plain(value) for name, value in mapping.items()}


def plain(value: Any) -> Any:
    """The nearest JSON value. What has none, such as a path or infinity, becomes text."""
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, type):
        return value.__name__
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping) or dataclasses.is_dataclass(value):
        return parameters(value)
    if isinstance(value, Sequence | Set) and not isinstance(value, str | bytes):
        return [plain(item) for item in value]
    if value is None or isinstance(value, int):
        return value
    return value if isinstance(value, float) and math.isfinite(value) else text(value)
