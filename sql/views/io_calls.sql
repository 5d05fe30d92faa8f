-- One row per traced system call or block request.
-- host: the machine, where the file's name says.
-- pid: the process that made it.
-- operation: read, write, open, close, create, mkdir, rmdir, unlink, block_read or block_write.
-- path: the file, as far as the tracer names it; for a block request, the disk.
-- bytes: bytes moved; NULL for a call that failed or moves none.
-- latency_ns: how long it took, in nanoseconds.
-- started_at: when it began; NULL for a trace that came without its time alignment.
-- start_ns: the same in nanoseconds since 1970 or, without alignment, since the host's boot.
select
    c.run_id,
    c.experiment,
    c.version,
    c.run,
    c.host,
    c.pid,
    c.operation,
    c.path,
    c.bytes,
    c.latency_ns,
    -- A clock that reads earlier than 1973 counts from the host's boot.
    case
        when c.start_ns + c.offset_ns > 1e17
            then make_timestamptz((c.start_ns + c.offset_ns) // 1000)
    end as started_at,
    c.start_ns + c.offset_ns as start_ns
from store.io_calls_rows as c
