"""Turn the labels in a PyTorch profiler trace into a pipeline's passes.

A label is a `record_function` span to which a rule gives a phase. It is not the pass itself: on a
CPU it includes the wait for a peer, and on a GPU it covers only the launching of kernels.
"""

from pathlib import Path

from tracker.readers.traces.engine import parquet_rows, rewritten, write_parquet

_LABELLED = "phase in ('forward', 'loss', 'backward', 'weight', 'optimizer')"
IS_LABEL = f"(category = 'user_annotation' and {_LABELLED})"

_SEGMENTS = r"""
with spans as not materialized (
    select *, start_ns + duration_ns as end_ns from {rows} where kind is not null
),

operators as (
    select start_ns, end_ns, starts_with(name, 'autograd::engine') as is_backward
    from spans
    where category = 'cpu_op' and not regexp_matches(name, '^(c10d::|record_param_comms)')
),

labels as (
    select
        row_number() over (order by start_ns) as label,
        * replace (coalesce(phase, 'optimizer') as phase),
        regexp_extract(
            name, '^PP:\(\d+F\d+;(\d+)[BI](\d+)\)', ['stage', 'microbatch']
        ) as second_pass
    from spans
    where {is_label} or category = 'user_annotation' and starts_with(name, 'Optimizer.step#')
),

-- DualPipeV runs a forward and then a backward pass under one label.
first_backwards as (
    select label, min(labels.start_ns) as from_ns, min(operators.start_ns) as backward_ns
    from labels
    join operators on operators.start_ns between labels.start_ns and labels.end_ns
    where second_pass.stage <> '' and is_backward
    group by label
),

turns as (
    select label, max(end_ns) as turn_ns
    from first_backwards
    join operators on end_ns between from_ns and backward_ns
    group by label
),

divided as (
    select labels.* replace (coalesce(turn_ns, end_ns) as end_ns)
    from labels
    left join turns using (label)
    union all
    select labels.* replace (
        turn_ns as start_ns,
        'backward' as phase,
        try_cast(second_pass.microbatch as integer) as microbatch,
        json_object('stage', try_cast(second_pass.stage as integer))::varchar as args
    )
    from labels
    join turns using (label)
),

-- GPipe's last stage computes each loss between two labels.
losses as (
    select * replace (
        end_ns as start_ns,
        lead(start_ns) over in_time as end_ns,
        'loss' as phase,
        'Loss ' || microbatch as name
    )
    from labels
    window in_time as (order by label)
    qualify regexp_full_match(labels.name, 'Forward \d+')
        and lead(labels.name) over in_time in ('Forward ' || microbatch + 1, 'Backward 0')
),

segments as (
    select
        row_number() over (order by start_ns) as segment,
        * exclude (start_ns, end_ns),
        start_ns as from_ns,
        end_ns as to_ns
    from (select *, false as is_gap from divided union all select *, true from losses)
),

-- GPipe's labels name no stage. Those that receive nothing tell the first stage from the rest.
receiving as (
    select distinct segment
    from segments
    join spans on spans.start_ns between from_ns and to_ns
    where spans.name = 'c10d::recv_'
),

-- A GPU may run a pass after the host has begun the next step.
marked as (
    select segment, max(spans.step) as marked_step
    from segments
    join spans on from_ns >= spans.start_ns and from_ns < spans.end_ns
    where spans.phase = 'step'
    group by segment
),

{extents}

select
    segments.rank,
    extents.lane,
    name,
    'compute' as kind,
    extents.is_work,
    extents.start_ns,
    extents.end_ns - extents.start_ns as duration_ns,
    json_merge_patch(coalesce(args, '{{}}'), json_object(
        'receives', if(segment in (from receiving), true, null)
    ))::varchar as args,
    phase,
    microbatch,
    marked_step as step,
    null::varchar as event_type,
    'pass' as category,
    extents.process,
    null::varchar as link,
    null::varchar as style
from segments
join extents using (segment)
left join marked using (segment)
order by segment
"""

# Gloo ends a receive's span when the wait for it ends.
_ON_HOST = """
waits as (
    select segment, max(spans.end_ns) as received_ns
    from segments
    join spans on spans.end_ns between from_ns and to_ns
    where spans.name in ('gloo:recv', 'mpi:recv')
    group by segment
),

between_labels as (
    select segment, min(start_ns) as first_ns, max(end_ns) as last_ns
    from segments
    join operators on start_ns between from_ns and to_ns
    where is_gap
    group by segment
),

extents as (
    select
        segment,
        process,
        lane,
        nullif(is_work, false) as is_work,
        coalesce(first_ns, received_ns, from_ns) as start_ns,
        least(last_ns, to_ns) as end_ns
    from segments
    left join waits using (segment)
    left join between_labels using (segment)
    where not is_gap or first_ns is not null
)
"""

# Autograd launches from a thread of its own, so launches are matched by time alone. Other streams
# prefetch and reduce while the main one still waits for its input, and would stretch the pass.
_ON_DEVICE = """
launches as (
    select segment, spans.args ->> 'correlation' as correlation
    from segments
    join spans on spans.start_ns >= from_ns and spans.start_ns < to_ns
    where lower(spans.category) in ('cuda_runtime', 'cuda_driver', 'runtime')
),

kernels as (
    select segment, process, lane, start_ns, end_ns
    from spans
    join launches on correlation = (args ->> 'correlation')
    where kind = 'compute' and lower(category) = 'kernel'
),

main_stream as (
    select process, lane from kernels group by all order by sum(end_ns - start_ns) desc limit 1
),

launched as (
    select segment, min(start_ns) as first_ns, max(end_ns) as last_ns
    from kernels
    semi join main_stream using (process, lane)
    group by segment
),

-- A pass that launches nothing, as the first stage's input gradient, keeps its place in the order.
extents as (
    select
        segment,
        main_stream.process,
        'passes' as lane,
        false as is_work,
        coalesce(first_ns, greatest(max(last_ns) over (order by segment), from_ns)) as start_ns,
        coalesce(last_ns, start_ns) as end_ns
    from segments
    cross join main_stream
    left join launched using (segment)
    where not is_gap or first_ns is not null
)
"""

_WITHOUT_PHASES = f"""
select * replace (
    if(is_label, 'other', kind) as kind,
    if(is_label, false, is_work) as is_work,
    if(is_label, null, phase) as phase,
    if(is_label, null, microbatch) as microbatch
)
from (
    select *, category in ('user_annotation', 'gpu_user_annotation') and {_LABELLED} as is_label
    from {{rows}}
)
"""


def with_passes(paths: list[Path], has_kernels: bool, ranks: tuple[int, ...]) -> list[Path]:
    """Return span files in which the passes have the phases, and the labels are plain spans."""
    everything = parquet_rows(paths)
    each_rank = [f"(from {everything} where rank = {rank})" for rank in ranks] or [everything]
    extents = _ON_DEVICE if has_kernels else _ON_HOST
    queries = [_SEGMENTS.format(rows=r, is_label=IS_LABEL, extents=extents) for r in each_rank]
    passes = [write_parquet(query, paths[0].parent) for query in queries]
    plain = f"select * exclude (is_label) from ({_WITHOUT_PHASES})"
    return [rewritten(path, plain) for path in paths] + passes
