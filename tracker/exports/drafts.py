"""Writing a file so that a failure leaves an earlier one of that name as it was."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(output: Path) -> Iterator[Path]:
    """The path to write to. A device, such as /dev/stdout, is written to directly."""
    if output.exists() and not output.is_file():
        yield output
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    draft = output.with_name(f".{output.name}.{os.getpid()}")
    try:
        yield draft
        draft.replace(output)
    finally:
        draft.unlink(missing_ok=True)
