"""Named values with steps and times, in columns: what TensorBoard, MLflow and W&B all record."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray

# Later than any run, and within what 64 bits of nanoseconds hold.
LATEST_S = 7 * 10**9


@dataclass
class Scalars:
    """In the order of logging."""

    names: list[str]
    # Positions in `names`.
    name: NDArray[Any]
    step: NDArray[Any]
    # Nanoseconds since 1970. Zero is unknown.
    at: NDArray[Any]
    value: NDArray[Any]

    @classmethod
    def of(
        cls, names: Iterable[str], steps: Sequence[int], times: Any, values: Sequence[float]
    ) -> Scalars:
        """From a name, a step, a Unix time in seconds and a value for each."""
        import numpy as np

        positions: dict[str, int] = {}
        name = np.array([positions.setdefault(name, len(positions)) for name in names], np.int32)
        step, value = np.array(steps, np.int64), np.array(values, float)
        return cls(list(positions), name, step, nanoseconds(times), value)

    def __len__(self) -> int:
        return len(self.name)

    def __getitem__(self, rows: Any) -> Scalars:
        columns = (column[rows] for column in (self.name, self.step, self.at, self.value))
        return Scalars(self.names, *columns)

    def with_steps(self, step: NDArray[Any]) -> Scalars:
        return replace(self, step=step)

    def rows_of(self, name: str | None) -> NDArray[Any]:
        position = self.names.index(name) if name in self.names else -1
        return (self.name == position).nonzero()[0]

    def where_name(self, test: Any) -> NDArray[Any]:
        """For each value, whether its name passes the test."""
        import numpy as np

        return np.array([bool(test(name)) for name in self.names], bool)[self.name]

    def table(self, epoch: NDArray[Any] | None, rank: int | None) -> pa.Table:
        """Rows of `metrics`. An epoch that is NaN is unknown."""
        import pyarrow as pa

        columns = {
            "name": pa.array(self.names, pa.string()).take(self.name),
            "value": self.value,
            "step": self.step,
            "logged_at": pa.array(self.at, mask=self.at == 0),
        }
        if epoch is not None:
            columns["epoch"] = pa.array(epoch, from_pandas=True)
        if rank is not None:
            columns["rank"] = pa.repeat(rank, len(self))
        return pa.table(columns)


def nanoseconds(seconds: Any) -> NDArray[Any]:
    """Unix times to the microsecond. One that is no date becomes zero."""
    import numpy as np

    seconds = np.asarray(seconds, float)
    dated = np.where((seconds > 0) & (seconds < LATEST_S), seconds, 0)
    return (dated * 10**6).round().astype(np.int64) * 1000
