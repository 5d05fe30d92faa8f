"""What the warehouse holds of earlier ingestion."""

import json
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tracker.ingest.run_files import RunFile
from tracker.records import Row
from tracker.store import Store

_SOURCES = "select *, epoch_ns(added_at) as added_ns from store.sources"
# Lists travel as JSON, which DuckDB takes far quicker than a long Python list.
_AMONG = "in (select unnest(from_json({}, '[\"varchar\"]')))"

_RUNS = f"""
select runs.run_id, sources.* exclude (run_id), runs.name as run, runs.experiment as run_experiment, runs.made_by, runs.grouped_by
from store.runs left join ({_SOURCES}) as sources using (run_id)
where runs.run_id {{}}
order by runs.added_at, runs.run_id
"""

# The runs that these files could repeat, continue or join.
_RELATED = f"""in (
  with own as (
    select sources.*, runs.name as run, runs.made_by,
      $experiment in (sources.experiment, runs.experiment) as is_ours,
      regexp_replace(path, '^[^/]+:|/[^/]*$', '', 'g') as own_folder
    from store.sources join store.runs using (run_id)
  )
  select run_id from own
  where is_ours and (
      sha256 {_AMONG.format("$hashes")} and made_by = 'ingest'
      or path {_AMONG.format("$paths")}
      or (outline ->> 'run_key') {_AMONG.format("$keys")}
      or coalesce(folder, own_folder) {_AMONG.format("$folders")} and made_by = 'ingest'
      or folder is null and parse_dirpath(own_folder) {_AMONG.format("$folders")} and made_by = 'ingest'
      or $run in (run, options ->> 'run') and made_by = 'ingest'
    )
    or (is_ours or $experiment = 'default') and (outline ->> 'job_id') {_AMONG.format("$jobs")}
  union all
  -- A late rank may come from a folder beside its job's, but only a job that lacks one can take it.
  select run_id from own
  where is_ours and made_by = 'ingest' and (outline ->> 'world_size') {_AMONG.format("$sizes")}
  group by run_id, outline ->> 'role', outline ->> 'world_size'
  having count(distinct outline ->> 'rank') < (outline ->> 'world_size')::hugeint
)"""


@dataclass(eq=False)
class StoredRun:
    run_id: str
    name: str
    experiment: str
    made_by: Any
    grouped_by: str | None
    # The experiment that its files were ingested into. It may have moved since.
    source_experiment: str
    files: list[RunFile] = field(default_factory=list)

    @property
    def options(self) -> Row:
        return dict(self.files[0].options) if self.files else {}


def related_runs(
    store: Store, experiment: str, paths: list[str], news: list[RunFile], name: str | None
) -> dict[str, StoredRun]:
    """The runs that hold these paths, or that the new files may belong to. Oldest first."""
    folders = {folder for file in news for folder in file.job_folders}
    wanted = {
        "paths": paths,
        "hashes": {file.copy.sha256 for file in news},
        "keys": {file.about.run_key for file in news},
        "jobs": {file.about.job_id for file in news},
        "folders": folders | {posixpath.dirname(file.path) for file in news},
        "sizes": {file.about.world_size for file in news} - {1},
    }
    lists = {key: _listed(values) for key, values in wanted.items()}
    return _runs(store, _RELATED, lists | {"experiment": experiment, "run": name})


def runs_by_id(store: Store, run_ids: Iterable[str]) -> dict[str, StoredRun]:
    return _runs(store, _AMONG.format("$ids"), {"ids": _listed(run_ids)})


def files_at(store: Store, experiment: str, paths: list[str]) -> list[RunFile]:
    """What is stored for these paths, also outside any run."""
    query = f"""
        select sources.* from ({_SOURCES}) as sources left join store.runs using (run_id)
        where $experiment in (sources.experiment, runs.experiment) and path {_AMONG.format("$paths")}
    """
    rows = _rows(store, query, {"experiment": experiment, "paths": _listed(paths)}) if paths else []
    return list(map(RunFile.of_source, rows))


def failed_files(store: Store) -> list[tuple[str, RunFile]]:
    """Each with its experiment."""
    query = f"{_SOURCES} where run_id is null and status = 'failed' and sha256 is not null"
    return [(row["experiment"], RunFile.of_source(row)) for row in _rows(store, query, {})]


def current_ids(store: Store, run_ids: list[str]) -> dict[str, str]:
    """For each id, itself, or the run that it was merged into, or nothing if that was deleted."""
    query = f"""
        from (
          select unnest(merged_ids::varchar[]) as id, run_id from store.runs
          union all select deleted_run_id, '' from store.deletions
        ) where id {_AMONG.format("$ids")}
    """
    changed = {row["id"]: row["run_id"] for row in _rows(store, query, {"ids": _listed(run_ids)})}
    return {run_id: changed.get(run_id, run_id) for run_id in run_ids}


def runs_of_jobs(store: Store, job_ids: list[str]) -> list[tuple[str, str]]:
    query = (
        f"select distinct job_id, run_id from store.attempts where job_id {_AMONG.format('$ids')}"
    )
    rows = _rows(store, query, {"ids": _listed(job_ids)}) if job_ids else []
    return [(row["job_id"], row["run_id"]) for row in rows]


def scheduler_records(store: Store, job_ids: list[str]) -> dict[tuple[str, int], str]:
    query = f"from store.scheduler_records where job_id {_AMONG.format('$ids')}"
    rows = _rows(store, query, {"ids": _listed(job_ids)}) if job_ids else []
    return {(row["job_id"], row["first_ns"]): row["reading"] for row in rows}


def _runs(store: Store, condition: str, parameters: Row) -> dict[str, StoredRun]:
    runs: dict[str, StoredRun] = {}
    for row in _rows(store, _RUNS.replace("{}", condition), parameters):
        if row["run_id"] not in runs:
            own = ("run_id", "run", "run_experiment", "made_by", "grouped_by", "experiment")
            runs[row["run_id"]] = StoredRun(*(row[name] for name in own))
        if row["path"] is not None:
            runs[row["run_id"]].files.append(RunFile.of_source(row))
    return runs


def _rows(store: Store, query: str, parameters: Row) -> list[Row]:
    return store.rows(query, parameters) if store.exists() else []


def _listed(values: Iterable[object]) -> str:
    return json.dumps([str(value) for value in values if value is not None])
