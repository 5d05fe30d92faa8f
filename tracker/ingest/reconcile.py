"""Deciding whether a group of files is a new run, a duplicate, or more of a stored run."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tracker.ingest.grouping import Group, group_parts
from tracker.ingest.history import StoredRun
from tracker.ingest.naming import run_name, told_apart
from tracker.ingest.parts import Part, fingerprint


@dataclass(eq=False)
class Outcome:
    """One run that the files belong to."""

    name: str
    stored: StoredRun | None = None
    # The files that are new to the run, or have grown.
    changed: list[Part] = field(default_factory=list)
    # For a duplicate that was found elsewhere, each stored file's new path.
    moved: dict[str, str] = field(default_factory=dict)
    # The same files, met twice in one command.
    is_repeat: bool = False

    def parts(self) -> list[Part]:
        earlier = self.stored.parts if self.stored else []
        return list({part.place: part for part in earlier + self.changed}.values())

    def vacated(self) -> dict[str, str]:
        """A move takes the run's paths along, but a copy leaves them as they are."""
        local = {old: new for old, new in self.moved.items() if old.startswith("/")}
        return {old: new for old, new in local.items() if not Path(old).exists()}


class Reconciler:
    def __init__(
        self, parts: list[Part], stored: list[StoredRun], has_grown: Callable[[Part, Part], bool]
    ) -> None:
        self._parts, self._present = parts, set(parts)
        self._stored = {run.run_id: run for run in stored}
        self._by_fingerprint = {fingerprint(run.parts): run for run in stored}
        self._outcomes: dict[object, Outcome] = {}
        self._at_path: dict[str, list[Part]] = defaultdict(list)
        for run in stored:
            for part in run.parts:
                self._at_path[part.path].append(part)
        self._grown = self._find_grown(has_grown)
        self._closed = self._find_overwritten()

    def by_content(self) -> list[Outcome]:
        """Stored files take part even if not named, so that a late one finds its run."""
        paths = {part.path for part in self._parts}
        open_runs = [run for run in self._stored.values() if run.run_id not in self._closed]
        absent = [p for run in open_runs for p in run.parts if p.outline and p.path not in paths]
        left_over = {part for part in self._parts if self._is_left_from_closed_run(part)}
        for part in left_over:
            self._outcome_for(self._stored[str(self._same(part)[-1].run_id)])
        present = [part for part in self._parts if part not in left_over]
        for group in group_parts(present + _each_place_once(absent)):
            if any(part in self._present for part in group):
                self._place(group)
        self._tell_new_runs_apart()
        return list(self._outcomes.values())

    def as_one_run(self, name: str) -> list[Outcome]:
        """A file that holds several runs still gives several."""
        crowded = {part.path for part in self._parts if part.index}
        for part in self._parts:
            if part.path in crowded:
                self._place([part], f"{name}-{part.about.name or part.index + 1}")
        group = [part for part in self._parts if part.path not in crowded]
        if all(part.role == "context" for part in group):
            return list(self._outcomes.values())
        namesakes = [
            run for run in self._stored.values() if name in (run.name, run.options.get("run"))
        ]
        if duplicate := self._by_fingerprint.get(fingerprint(group)):
            self._outcome_for(duplicate).name = name
        elif namesakes and self._can_join(group, namesakes[-1]):
            self._add_to(namesakes[-1], group)
        else:
            self._add_run(group, name)
        return list(self._outcomes.values())

    def _place(self, group: Group, name: str | None = None) -> None:
        present = [part for part in group if part in self._present]
        owners = {part: self._owner(part) for part in group if part.role != "context"}
        main = next((run for run in owners.values() if run), None)
        if duplicate := self._by_fingerprint.get(fingerprint(group)):
            self._outcome_for(duplicate).moved |= _moves(duplicate.parts, group)
        elif main is None and all(map(self._same, group)):
            # Nothing here is new: it is what remains of a job that was written over.
            self._outcome_for(self._stored[str(self._same(group[0])[-1].run_id)])
        elif main is None:
            self._add_run(group, name or run_name(group))
        else:
            for part in present:
                self._add_to(owners.get(part) or main, [part])

    def _tell_new_runs_apart(self) -> None:
        namesakes = defaultdict(list)
        for outcome in self._outcomes.values():
            if not (outcome.stored or outcome.is_repeat):
                namesakes[outcome.name].append(outcome)
        for name, outcomes in namesakes.items():
            if len(outcomes) > 1:
                names = told_apart(name, [outcome.changed[0].folder for outcome in outcomes])
                for outcome, own_name in zip(outcomes, names, strict=True):
                    outcome.name = own_name

    def _add_run(self, group: Group, name: str) -> None:
        key = fingerprint(group)
        if key in self._outcomes:
            self._outcomes[key, group[0].path] = Outcome(name, changed=group, is_repeat=True)
        else:
            self._outcomes[key] = Outcome(name, changed=group)

    def _add_to(self, run: StoredRun, parts: Group) -> None:
        outcome = self._outcome_for(run)
        held = {part.place: part for part in run.parts}
        for part in parts:
            earlier = held.get(part.place)
            if earlier and (earlier.path, earlier.sha256) in self._grown:
                # The run keeps the date that it was given when the file first appeared.
                part.modified_ns = earlier.modified_ns
            elif earlier:
                continue
            outcome.changed.append(part)

    def _outcome_for(self, run: StoredRun) -> Outcome:
        return self._outcomes.setdefault(run.run_id, Outcome(run.name, run))

    def _owner(self, part: Part) -> StoredRun | None:
        """The open run that has this file, or its earlier state."""
        for stored in reversed([part] if part.run_id else self._at_path[part.path]):
            continues = stored.sha256 == part.sha256 or (part.path, stored.sha256) in self._grown
            if continues and stored.index == part.index and stored.run_id not in self._closed:
                return self._stored[str(stored.run_id)]
        return None

    def _same(self, part: Part) -> list[Part]:
        here = self._at_path[part.path]
        return [old for old in here if (old.sha256, old.index) == (part.sha256, part.index)]

    def _find_grown(self, has_grown: Callable[[Part, Part], bool]) -> set[tuple[str, str]]:
        """The path and stored hash of each file that has grown."""
        return {
            (part.path, latest.sha256)
            for part in self._parts
            if part.index == 0
            for latest in self._at_path[part.path][-1:]
            if not self._same(part) and has_grown(latest, part)
        }

    def _find_overwritten(self) -> set[str | None]:
        """Runs that another job has written over. They stay as they are, and nothing joins them."""
        latest = {path: parts[-1].sha256 for path, parts in self._at_path.items() if parts}
        # An earlier state that is back again does not close the run that came after it.
        latest |= {part.path: part.sha256 for part in self._parts if not self._same(part)}
        return {
            part.run_id
            for run in self._stored.values()
            for part in run.parts
            if part.role != "context"
            and part.sha256 != latest[part.path]
            and (part.path, part.sha256) not in self._grown
        }

    def _is_left_from_closed_run(self, part: Part) -> bool:
        """Not to be credited to the job that came after, unless its times can show otherwise."""
        same = self._same(part)
        speaks_for_itself = part.role == "context" or (part.role == "trace" and part.about.is_dated)
        return bool(same) and not speaks_for_itself and all(p.run_id in self._closed for p in same)

    def _can_join(self, group: Group, run: StoredRun) -> bool:
        """A second file for the same rank, or a second log, would be another job of that name."""
        paths = {part.path for part in run.parts}
        taken = {_seat(part) for part in run.parts} - {None}
        newcomers = [part for part in group if part.path not in paths]
        return run.run_id not in self._closed and not any(_seat(p) in taken for p in newcomers)


def _seat(part: Part) -> object:
    """What no two files of one job share."""
    if part.role in ("monitor", "context", None):
        return part.file_name
    return (
        part.about.format,
        part.about.rank,
        part.file_name if part.about.job and part.role == "log" else None,
    )


def _each_place_once(parts: list[Part]) -> list[Part]:
    """A context is stored once for each run that it serves."""
    return list({part.place: part for part in parts}.values())


def _moves(stored: Group, found: Group) -> dict[str, str]:
    new_path = {(part.file_name, part.sha256): part.path for part in found}
    moves = {part.path: new_path[part.file_name, part.sha256] for part in stored}
    return {old: new for old, new in moves.items() if old != new}
