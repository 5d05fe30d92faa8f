"""Deleting runs, and freeing their space at once."""

import logging
import shutil

from tracker.store import Store, kept, parquet, snapshots
from tracker.store.inserts import delete_runs
from tracker.store.versions import drop_empty_versions

log = logging.getLogger(__name__)

_REMEMBER = """
insert into store.deletions by name
select distinct run_id as deleted_run_id, sources.experiment, path, part, sha256, bytes,
  try_cast(outline ->> 'first_ns' as bigint) as first_ns
from store.runs left join store.sources using (run_id)
where run_id = any($1)
"""


def delete(store: Store, run_ids: list[str]) -> None:
    layout = store.layout
    with store.deciding(), store.lock("write"):
        with store.writing() as connection:
            folders = {path.parent for path in parquet.files_of(connection, layout, run_ids)}
            copies = kept.hashes_of(connection, run_ids)
            connection.execute(_REMEMBER, [run_ids])
            delete_runs(connection, run_ids)
            drop_empty_versions(connection)
            unused_copies = kept.unreferenced(layout, connection, copies)
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        parquet.remove(unused_copies)
        snapshots.remove_earlier(layout)
    if folders:
        log.warning("Clients that have the warehouse open must reconnect before they read spans.")
