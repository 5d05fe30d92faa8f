"""Where things lie in a warehouse folder."""

from pathlib import Path


class Layout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.link = root / "warehouse.duckdb"
        self.database = root / "private.duckdb"
        self.snapshots = root / "snapshots"
        self.sources = root / "sources"
        self.staging = root / "staging"
        self.backups = root / "backups"
        # Copies of other machines' files, so that only new or changed ones are fetched.
        self.mirror = root / "mirror"
        self.user_views = root / "views"
        self.settings = root / "settings.toml"
        # Exists from before a commit until after its snapshot is published.
        self.unpublished = root / "unpublished"

    def lock(self, purpose: str) -> Path:
        return self.root / "locks" / purpose

    def kept_copy(self, sha256: str) -> Path:
        return self.sources / sha256[:2] / f"{sha256}.zst"

    def parquet(self, table: str, run_id: str, file_name: str) -> Path:
        return self.root / table / run_id / file_name

    def empty_parquet(self, table: str) -> Path:
        """Holds the table's columns and no rows, so that a view over no runs still has types."""
        return self.root / table / "empty.parquet"


def is_warehouse(folder: Path) -> bool:
    return Layout(folder).database.is_file()
