"""What an ingest did."""

from dataclasses import dataclass, field

from tracker.results import counted


@dataclass
class IngestSummary:
    # Runs, by name.
    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    # Files, by path. A failed one has its cause.
    skipped: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return (
            f"{counted(len(self.added), 'run')} added, {len(self.updated):,} updated, "
            f"{len(self.unchanged):,} unchanged; "
            f"{counted(len(self.skipped), 'file')} skipped, {len(self.failed):,} failed"
        )

    def __add__(self, other: "IngestSummary") -> "IngestSummary":
        return IngestSummary(
            self.added + other.added,
            self.updated + other.updated,
            self.unchanged + other.unchanged,
            self.skipped + other.skipped,
            self.failed | other.failed,
        )
