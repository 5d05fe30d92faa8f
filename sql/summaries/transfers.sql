-- One row per collective or transfer, with its size and its partners where the trace gives them.
-- A pipeline's many plain sends are left out unless they have a size.
with element_sizes (pattern, element_bytes) as (
    values
        ('complexdouble|complex.double.', 16),
        ('double|long( int)?|complexfloat|complex.float.|u?int64|float64', 8),
        ('float(32)?|u?int(32)?', 4),
        ('half|b?float16|short( int)?|u?int16', 2),
        ('byte|((un)?signed )?char|bool|u?int8|float8.*', 1)
),

described as (
    select
        rank,
        name,
        kind,
        start_ns,
        duration_ns,
        unnest(json_transform(coalesce(args, '{}'), '{
            "Collective name": "varchar", "Process Group Name": "varchar",
            "Process Group Ranks": "varchar", "Group size": "bigint", "Dst Rank": "bigint",
            "Src Rank": "bigint", "In msg nelems": "bigint", "Out msg nelems": "bigint",
            "dtype": "varchar", "Input Dims": "bigint[][]", "Input type": "varchar[]",
            "bytes": "bigint", "correlation": "bigint"
        }'))
    from events
    where kind = 'communication' and (microbatch is null or contains(args, '"bytes"'))
        or starts_with(name, 'nccl:') and category in ('user_annotation', 'cpu_op')
),

sized as (
    select
        * exclude (bytes),
        coalesce(bytes, element_bytes * coalesce(
            greatest("In msg nelems", "Out msg nelems"),
            try_cast(list_product("Input Dims"[1]) as bigint)
        )) as bytes,
        row_number() over (same_side order by correlation, start_ns) as nth,
        count(*) over same_side as siblings
    from described
    left join element_sizes on regexp_full_match(
        replace(lower(coalesce(dtype, "Input type"[1])), 'c10::', ''), pattern
    )
    window same_side as (partition by rank, kind, contains(lower(name), 'ccl'))
),

-- Older profilers describe a collective only where the host launches it, one launch per kernel.
named as (
    select
        span.*,
        coalesce(span.bytes, launch.bytes) as known_bytes,
        regexp_extract(
            replace(lower(concat_ws(' ', span."Collective name", launch.name, span.name)), '_', ''),
            'allreduce|allgather|reducescatter|alltoall|broadcast|barrier|sendrecv|send|recv'
            || '|dispatch|combine|reduce|gather|scatter'
        ) as operation
    from (from sized where kind = 'communication') as span
    left join (from sized where kind <> 'communication') as launch
        on launch.rank = span.rank and launch.nth = span.nth and launch.siblings = span.siblings
        and contains(lower(span.name), 'ccl')
)

select
    rank,
    coalesce(nullif(operation, ''), name, '') as operation,
    start_ns,
    duration_ns,
    known_bytes as bytes,
    "Group size" as group_size,
    concat("Process Group Name", "Process Group Ranks") as group_key,
    -- The peer is numbered within its group.
    coalesce(
        try_cast("Process Group Ranks" as bigint[])[coalesce("Dst Rank", "Src Rank") + 1],
        "Dst Rank",
        "Src Rank"
    ) as peer
from named
