"""What all of a warehouse's methods share."""

import os
from pathlib import Path

from tracker.store import Store


class WarehouseBase:
    def __init__(self, path: str | Path | None = None) -> None:
        self._folder = Store(path or os.environ.get("TRACKER_WAREHOUSE") or "warehouse")

    @property
    def path(self) -> Path:
        """The warehouse's folder."""
        return self._folder.root

    def exists(self) -> bool:
        """Whether anything has been stored in the folder yet."""
        return self._store().exists()

    def __repr__(self) -> str:
        return f"tracker.open({str(self.path)!r})"

    def _store(self) -> Store:
        """The store, once it has taken in whatever training scripts have logged since."""
        if any(self.path.glob("journals/*")) and self._folder.is_writable():
            from tracker.ingest.journals import take_in

            take_in(self._folder)
        return self._folder
