"""The list of runs."""

from collections.abc import Sequence

from tracker.results import Table
from tracker.store import Store
from tracker.store.refs import resolve_all, resolve_version

_RUNS = """
select
  run_id, experiment, version, run, origin, status, started_at, duration_s, ranks,
  instance_type, instance_count, cost_usd, params, tags, note
from runs
where ($ids is null or run_id = any($ids))
  and ($experiment is null or experiment = $experiment)
order by added_at desc
"""


def list_runs(store: Store, refs: Sequence[str] = (), experiment: str | None = None) -> Table:
    """The latest first."""
    if experiment is not None:
        resolve_version(store, experiment)
    run_ids = resolve_all(store, refs) if refs else None
    return store.table(_RUNS, {"ids": run_ids, "experiment": experiment})
