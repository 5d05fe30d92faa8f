"""Deciding whether a group of files is a new run, a duplicate, or more of a stored run."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tracker.ingest.grouping import Group, group_parts
from tracker.ingest.history import StoredRun
from tracker.ingest.lineage import Lineage
from tracker.ingest.naming import run_name, told_apart
from tracker.ingest.parts import Part, fingerprint


@dataclass(eq=False)
class Outcome:
    """One run that the files belong to."""

    name: str
    stored: StoredRun | None = None
    # The files that are new to the run, or have grown.
    changed: list[Part] = field(default_factory=list)
    # The new paths of stored files that were found elsewhere.
    moved: dict[str, str] = field(default_factory=dict)
    # The same files, met twice in one command.
    is_repeat: bool = False

    @property
    def earlier_options(self) -> dict[str, Any]:
        return self.stored.options if self.stored else {}

    def parts(self) -> list[Part]:
        earlier = self.stored.parts if self.stored else []
        return list({part.place: part for part in earlier + self.changed}.values())

    def vacated(self) -> dict[str, str]:
        """A move takes the run's paths along, but a copy leaves them as they are."""
        local = {old: new for old, new in self.moved.items() if old != new and old.startswith("/")}
        return {old: new for old, new in local.items() if not Path(old).exists()}


class Reconciler:
    def __init__(self, found: list[Part], lineage: Lineage) -> None:
        self._found, self._lineage = found, lineage
        self._of_stored: dict[StoredRun, Outcome] = {}
        self._new: list[Outcome] = []

    def by_content(self) -> list[Outcome]:
        """Stored files take part even if not named, so that a late one finds its run."""
        current = []
        for part in self._found:
            if self._lineage.is_left_behind(part):
                self._outcome_of(self._lineage.holders(part)[-1])
            else:
                current.append(part)
        for group in group_parts(current + self._lineage.absent_parts()):
            if not all(part.run_id for part in group):
                self._place(group, run_name(group))
        return self._outcomes()

    def as_one_run(self, name: str) -> list[Outcome]:
        """A file that holds several runs still gives several."""
        crowded = {part.path for part in self._found if part.index}
        for part in self._found:
            if part.path in crowded:
                self._place([part], f"{name}-{part.about.name or part.index + 1}")
        group = [part for part in self._found if part.path not in crowded]
        if not _without_contexts(group):
            return self._outcomes()
        if duplicate := self._lineage.duplicate(group):
            self._note_copy(duplicate, group).name = name
        elif run := self._continued_by(group, name):
            self._add_to(run, group).name = name
        else:
            self._new.append(Outcome(name, changed=group))
        return self._outcomes()

    def _place(self, group: Group, name: str) -> None:
        lineage = self._lineage
        owners = {part: run for part in _without_contexts(group) if (run := lineage.owner(part))}
        if duplicate := lineage.duplicate(group):
            self._note_copy(duplicate, group)
        elif owners:
            main = next(iter(owners.values()))
            for part in group:
                if not part.run_id:
                    self._add_to(owners.get(part, main), [part])
        elif whole := lineage.containing(group):
            self._note_copy(whole, group)
        elif (run := lineage.moved_into(group)) and run not in self._of_stored:
            self._move(run, group)
        else:
            self._new.append(Outcome(name, changed=group))

    def _continued_by(self, group: Group, name: str) -> StoredRun | None:
        """A run that these files cover, whatever its name, or else the latest run of this name."""
        paths = {part.path for part in group}
        owners = dict.fromkeys(filter(None, map(self._lineage.owner, _without_contexts(group))))
        covered = [run for run in owners if all(part.path in paths for part in run.parts)]
        named = [run for run in self._lineage.runs if name in (run.name, run.options.get("run"))]
        candidates = [run for run in named if run in owners] or named[-1:]
        if len(owners) == 1 and not named:
            candidates = covered
        fitting = (run for run in candidates if self._lineage.is_open(run) and _fits(group, run))
        return next(fitting, None)

    def _outcome_of(self, run: StoredRun) -> Outcome:
        return self._of_stored.setdefault(run, Outcome(run.name, run))

    def _note_copy(self, run: StoredRun, copies: Group) -> Outcome:
        outcome = self._outcome_of(run)
        outcome.moved |= _moves(run.parts, copies)
        return outcome

    def _add_to(self, run: StoredRun, parts: Group) -> Outcome:
        outcome = self._outcome_of(run)
        held = {part.place: part for part in run.parts}
        for part in parts:
            if part.place not in held:
                outcome.changed.append(part)
            elif self._lineage.is_outgrown(held[part.place]):
                # The run keeps the date that it was given when the file first appeared.
                outcome.changed.append(replace(part, modified_ns=held[part.place].modified_ns))
        return outcome

    def _move(self, run: StoredRun, group: Group) -> None:
        """The run's files lie elsewhere now, and more have joined them there."""
        moves = _moves(run.parts, group)
        parts = [replace(part, path=moves.get(part.path, part.path)) for part in run.parts]
        late = [part for part in group if part.path not in moves.values()]
        self._of_stored[run] = Outcome(run.name, replace(run, parts=parts), late)

    def _outcomes(self) -> list[Outcome]:
        """A new run with the same files as another, or as one that has just grown, is a repeat."""
        first = {fingerprint(o.parts()): o for o in self._of_stored.values() if o.changed}
        for outcome in self._new:
            first.setdefault(fingerprint(outcome.changed), outcome)
            outcome.is_repeat = first[fingerprint(outcome.changed)] is not outcome
        _tell_apart([outcome for outcome in self._new if not outcome.is_repeat])
        return [*self._of_stored.values(), *self._new]


def _tell_apart(outcomes: list[Outcome]) -> None:
    namesakes = defaultdict(list)
    for outcome in outcomes:
        namesakes[outcome.name].append(outcome)
    for name, alike in namesakes.items():
        if len(alike) > 1:
            names = told_apart(name, [outcome.changed[0].folder for outcome in alike])
            for outcome, own_name in zip(alike, names, strict=True):
                outcome.name = own_name


def _without_contexts(group: Group) -> Group:
    return [part for part in group if part.role != "context"]


def _fits(group: Group, run: StoredRun) -> bool:
    """A second file for the same rank, or a second log, would be another job of that name."""
    paths, taken = {part.path for part in run.parts}, set(map(_seat, run.parts))
    return not any(_seat(part) in taken for part in group if part.path not in paths)


def _seat(part: Part) -> object:
    """What no two files of one job share."""
    if part.role in ("monitor", "context", None):
        return part.file_name
    is_one_of_several = part.role == "log" and part.about.job
    return part.about.format, part.about.rank, is_one_of_several and part.file_name


def _moves(stored: Group, found: Group) -> dict[str, str]:
    """Each stored file's path, with the path of its equal among those found."""
    # Files of one name and content, in a folder for each host, pair off in order.
    equals = defaultdict(list)
    for part in sorted(found, key=lambda part: part.path, reverse=True):
        equals[part.content].append(part.path)
    in_order = sorted(stored, key=lambda part: part.path)
    return {part.path: equals[part.content].pop() for part in in_order if equals[part.content]}
