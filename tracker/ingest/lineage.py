"""How the files that were found relate to the files of stored runs."""

from collections import defaultdict
from collections.abc import Callable

from tracker.ingest.grouping import Group
from tracker.ingest.history import StoredRun
from tracker.ingest.parts import Part, fingerprint


class Lineage:
    """A run is open until another job writes over one of its files. Nothing joins a closed one."""

    def __init__(
        self, found: list[Part], stored: list[StoredRun], has_grown: Callable[[Part, Part], bool]
    ) -> None:
        self.runs = stored
        self._found_paths = {part.path for part in found}
        self._at_path: dict[str, list[tuple[StoredRun, Part]]] = defaultdict(list)
        self._with_content: dict[object, list[StoredRun]] = defaultdict(list)
        for run in stored:
            for part in run.parts:
                self._at_path[part.path].append((run, part))
                self._with_content[part.content].append(run)
        self._by_fingerprint = {fingerprint(run.parts): run for run in stored}

        changed = [part for part in found if not self.holders(part)]
        self._outgrown = {
            (part.path, latest.sha256)
            for part in changed
            for _, latest in self._at_path[part.path][-1:]
            if part.index == 0 and has_grown(latest, part)
        }
        # An earlier state that is back again does not close the run that came after it.
        newest = {part.path: part.sha256 for run in stored for part in run.parts}
        newest |= {part.path: part.sha256 for part in changed}
        self._closed = {
            run
            for run in stored
            for part in run.parts
            if part.role != "context" and part.sha256 != newest[part.path]
            if not self.is_outgrown(part)
        }

    def is_open(self, run: StoredRun) -> bool:
        return run not in self._closed

    def is_outgrown(self, stored: Part) -> bool:
        return (stored.path, stored.sha256) in self._outgrown

    def absent_parts(self) -> list[Part]:
        """The files of open runs that were not found this time."""
        parts = [part for run in self.runs if self.is_open(run) for part in run.parts]
        # A context is stored once for each run that it serves.
        by_place = {part.place: part for part in parts if part.outline}
        return [part for part in by_place.values() if part.path not in self._found_paths]

    def holders(self, part: Part) -> list[StoredRun]:
        """The runs that have this very file, at this path."""
        return [run for run, old in self._at_path[part.path] if old.content == part.content]

    def owner(self, part: Part) -> StoredRun | None:
        """The open run that has this file, or its earlier state."""
        for run, old in reversed(self._at_path[part.path]):
            continues = old.sha256 == part.sha256 or self.is_outgrown(old)
            if continues and old.index == part.index and self.is_open(run):
                return run
        return None

    def is_left_behind(self, part: Part) -> bool:
        """A closed run's file, which has no times to show that it belongs to the next job."""
        if part.role == "context" or (part.role == "trace" and part.about.is_dated):
            return False
        holders = self.holders(part)
        return bool(holders) and not any(map(self.is_open, holders))

    def duplicate(self, group: Group) -> StoredRun | None:
        return self._by_fingerprint.get(fingerprint(group))

    def containing(self, group: Group) -> StoredRun | None:
        """A run that has all of these files, wherever they lay."""
        for run in reversed(self._with_content[group[0].content]):
            if fingerprint(group) <= fingerprint(run.parts):
                return run
        # What remains of several jobs that were written over.
        return self.holders(group[0])[-1] if all(map(self.holders, group)) else None

    def moved_into(self, group: Group) -> StoredRun | None:
        """An open run whose files are all among these, and were not found at their old paths."""
        for run in dict.fromkeys(run for part in group for run in self._with_content[part.content]):
            has_left = not any(part.path in self._found_paths for part in run.parts)
            if has_left and self.is_open(run) and fingerprint(run.parts) <= fingerprint(group):
                return run
        return None
