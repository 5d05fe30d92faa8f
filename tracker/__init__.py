"""One DuckDB warehouse for the traces, logs, costs and schedules of distributed training."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tracker.errors import TrackerError, UsageError
from tracker.version import VERSION

if TYPE_CHECKING:
    from pathlib import Path

    from tracker.api import Warehouse
    from tracker.live import start_run

__all__ = ["TrackerError", "UsageError", "Warehouse", "open", "start_run"]
__version__ = VERSION

# Imported on first use: a training script needs only the one, and a notebook only the other.
_LAZY = {"Warehouse": "tracker.api", "start_run": "tracker.live"}


def open(warehouse: str | Path | None = None) -> Warehouse:
    """The warehouse in this folder, else in TRACKER_WAREHOUSE, else in ./warehouse."""
    from tracker.api import Warehouse

    return Warehouse(warehouse)


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'tracker' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
