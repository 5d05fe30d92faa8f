-- One row per Parquet file of spans, for reading them with Dask or Spark.
-- path: the file's absolute path.
-- rank: the rank of its rows that name none.
-- sha256: the SHA-256 of its bytes.
select
    r.run_id, r.experiment, r.version, r.run,
    concat_ws('/', p.root, f.table_name, f.run_id, f.file_name) as path,
    f.rank,
    f.sha256
from store.bulk_files as f
join _runs as r using (run_id)
cross join store.publication as p
where f.table_name = 'spans'
