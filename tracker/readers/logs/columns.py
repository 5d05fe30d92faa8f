"""Between numpy and Arrow. `pyarrow.array` would do, but imports pandas, which takes half a second.

In numpy columns, NaN is a missing value, and moments are microseconds, which a float holds exactly.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

Column: TypeAlias = Any

US_PER_S = 10**6


def as_arrow(values: Column, is_known: Column | None = None) -> Any:
    import numpy as np
    import pyarrow as pa

    known = None if is_known is None else pa.py_buffer(np.packbits(is_known, bitorder="little"))
    buffers = [known, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def as_numpy(numbers: Any) -> Column:
    """For an array without nulls."""
    import numpy as np

    return np.from_dlpack(numbers)


def as_known(values: Column, rows: Any, dtype: Any, scale: int = 1) -> Any:
    """The values at these rows, with NULL for NaN. Converting comes first, since rows repeat."""
    import numpy as np

    is_known = np.isfinite(values)
    converted = np.where(is_known, values, 0).astype(dtype) * scale
    return as_arrow(converted[rows], None if is_known.all() else is_known[rows])


def as_integers(values: Column, rows: Any = slice(None)) -> Any:
    return as_known(values, rows, "int64")


def as_nanoseconds(moments: Column, rows: Any = slice(None)) -> Any:
    return as_known(moments, rows, "int64", 1000)


def repeated(names: Sequence[str], counts: Sequence[int]) -> Any:
    import numpy as np
    import pyarrow as pa

    encoded = [name.encode() for name in names]
    offsets = np.append(0, np.repeat([len(name) for name in encoded], counts).cumsum())
    data = b"".join(name * count for name, count in zip(encoded, counts, strict=True))
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def carried_forward(values: Column, first: float) -> Column:
    """Each NaN replaced by the last value before it, or by `first`."""
    import numpy as np

    latest = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(1, len(values) + 1)))
    return np.append(first, values)[latest]


def is_new_high(values: Column, highest: float) -> Column:
    """Whether each value exceeds `highest` and all the values before it."""
    import numpy as np

    return values > np.fmax.accumulate(np.append(highest, values))[:-1]
