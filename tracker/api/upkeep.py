"""Correcting, deleting, checking and backing up."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker.api.base import WarehouseBase
from tracker.errors import UsageError
from tracker.records import Facts
from tracker.results import Table, plain
from tracker.store.refs import resolve_all

if TYPE_CHECKING:
    import pandas as pd


class UpkeepMethods(WarehouseBase):
    def edit(
        self,
        *refs: str,
        experiment: str | None = None,
        name: str | None = None,
        params: Mapping[str, Any] | None = None,
        tags: Iterable[str] = (),
        untag: Iterable[str] = (),
        note: str | None = None,
        instance: str | None = None,
        instance_count: int | None = None,
        spot: bool | None = None,
        cluster: str | None = None,
    ) -> list[str]:
        """Correct runs, and return their ids. What you say outranks their files from then on."""
        from tracker.store.edits import edit_runs

        stated = Facts(
            params=plain(dict(params or {})),
            tags=_listed(tags),
            note=note,
            instance_type=instance,
            instance_count=instance_count,
            spot=spot,
            cluster=cluster,
        )
        if not (stated.known() or untag or experiment is not None or name is not None):
            raise UsageError("Say what to change, such as --tag, --param or --instance.")
        store = self._store()
        run_ids = resolve_all(store, refs)
        with store.writing() as connection:
            edit_runs(
                connection, run_ids, stated, experiment=experiment, name=name, untag=_listed(untag)
            )
        return run_ids

    def delete(self, *refs: str) -> list[str]:
        """Delete runs for good, without asking, and return their ids."""
        from tracker.upkeep.deleting import delete

        store = self._store()
        run_ids = resolve_all(store, refs)
        delete(store, run_ids)
        return run_ids

    def check(self, *, clean: bool = False) -> pd.DataFrame:
        """A row for each problem and each leftover. `clean` removes the leftovers."""
        from tracker.upkeep.checking import Finding, check

        return Table(Finding._fields, check(self._store(), clean=clean)).frame()

    def backup(self, output: str | Path) -> Path:
        """Copy the warehouse to a new folder, which is a warehouse in its own right."""
        from tracker.upkeep.backing_up import backup

        return backup(self._store(), Path(output))


def _listed(texts: Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
