"""Deleting runs, and freeing their space at once."""

import logging
import shutil

from tracker.store import Store, kept, parquet, snapshots
from tracker.store.connections import Connection, fetch_column
from tracker.store.inserts import delete_runs
from tracker.store.versions import drop_empty_versions

log = logging.getLogger(__name__)

_REMEMBER = """
insert into store.deletions by name
select distinct run_id as deleted_run_id, sources.experiment, path, sha256, bytes
from store.runs left join store.sources using (run_id)
where run_id in (select unnest($1::varchar[]))
"""

# A file that also serves a run that stays, such as a folder's configuration, is still wanted.
_SPARE_SHARED_FILES = """
update store.deletions set path = null, sha256 = null, bytes = null
where (experiment, path, sha256) in (select (experiment, path, sha256) from store.sources)
"""


def delete(store: Store, run_ids: list[str]) -> None:
    layout = store.layout
    with store.lock("ingest"), store.lock("write"):
        with store.writing() as connection:
            folders = {path.parent for path in parquet.files_of(connection, layout, run_ids)}
            copies = _remove_rows(connection, run_ids)
            unused_copies = kept.unreferenced(layout, connection, copies)
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        parquet.remove(unused_copies)
        snapshots.remove_earlier(layout)
    if folders:
        log.warning("Clients that have the warehouse open must reconnect before they read spans.")


def _remove_rows(connection: Connection, run_ids: list[str]) -> list[str | None]:
    """Returns the hashes of the runs' files."""
    query = "select sha256 from store.sources where run_id in (select unnest(?::varchar[]))"
    hashes = fetch_column(connection, query, [run_ids])
    connection.execute(_REMEMBER, [run_ids])
    delete_runs(connection, run_ids)
    connection.execute(_SPARE_SHARED_FILES)
    drop_empty_versions(connection)
    return hashes
