-- One row per row of the run's span files, each with its rank, on that rank's own clock.
select file_index as file, * replace (
    coalesce(rank, getvariable('file_ranks')[file_index::bigint + 1]::integer) as rank,
    start_ns + getvariable('file_offsets')[file_index::bigint + 1] as start_ns
)
from read_parquet(getvariable('paths'), hive_partitioning = false)
