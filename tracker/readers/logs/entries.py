"""An entry is what one line, row or record of a log says: some named numbers, and when."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING

from tracker.errors import BadFileError

if TYPE_CHECKING:
    import pyarrow as pa


class Entry:
    """Kept small, since a long log has millions."""

    __slots__ = ("at", "epoch", "line", "names", "rank", "seconds", "step", "values")

    def __init__(
        self,
        values: Mapping[str, float],
        *,
        line: int = 0,
        step: int | None = None,
        epoch: float | None = None,
        rank: int | None = None,
        at: int | None = None,
        seconds: float | None = None,
    ) -> None:
        self.names = _shared(tuple(values))
        self.values = array("d", values.values())
        self.line = line
        self.step = step
        self.epoch = epoch
        self.rank = rank
        # Nanoseconds on the log's clock.
        self.at = at
        # How long the step or epoch took, where the line says.
        self.seconds = seconds

    def get(self, name: str) -> float | None:
        return self.values[self.names.index(name)] if name in self.names else None


@lru_cache(maxsize=4096)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    return names


def metric_table(entries: Iterable[Entry]) -> pa.Table:
    """A row of the `metrics` table for each value."""
    import numpy as np
    import pyarrow as pa

    filled = [entry for entry in entries if entry.names]
    owners = pa.array(np.repeat(np.arange(len(filled)), [len(entry.names) for entry in filled]))
    try:
        shared = {
            "step": pa.array([entry.step for entry in filled], pa.int64()),
            "epoch": pa.array([entry.epoch for entry in filled], pa.float64()),
            "rank": pa.array([entry.rank for entry in filled], pa.int64()),
            "logged_at": pa.array([entry.at for entry in filled], pa.int64()),
        }
        names = pa.array(chain.from_iterable(entry.names for entry in filled), pa.string())
    except (OverflowError, UnicodeError, pa.ArrowInvalid) as error:
        raise BadFileError(
            f"A metric's name, step, rank or time cannot be stored ({error}). "
            "Check that the file is not damaged."
        ) from error
    values = np.frombuffer(b"".join(entry.values.tobytes() for entry in filled))
    columns = {name: column.take(owners) for name, column in shared.items()}
    return pa.table({"name": names, "value": values, **columns})
