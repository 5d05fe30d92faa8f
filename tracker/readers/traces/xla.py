"""Profiles from JAX and TensorFlow. Their events have no category, so their lanes give one."""

import re
from collections.abc import Mapping
from pathlib import Path

from tracker.readers.traces import event_sql
from tracker.readers.traces.engine import parquet_rows, quoted, write_parquet
from tracker.readers.traces.processes import several

_DEVICE = re.compile(r"/device:(?:GPU|TPU):(\d{1,4})(?=\s|$)")

# A GPU's work is on its streams, and its other lanes repeat that. A TPU has only "XLA Ops".
# The host runs ahead of its devices, so their own steps come first.
_CATEGORISED = r"""
with lanes as (
    select
        process,
        lane,
        any_value(args ->> 'name') as lane_name,
        lane_name like 'Stream #%' as is_stream,
        bool_or(is_stream) over (partition by process) as has_streams
    from {rows}
    where event_type = 'M' and name = 'thread_name'
    group by process, lane
),

placed as (
    select *, list_contains({devices}, process) as on_device
    from {rows}
    left join lanes using (process, lane)
),

device_steps as (
    select count(*) > 0 as are_there
    from placed
    where on_device and lane_name = 'Steps' and kind is not null
)

select
    coalesce(event_type, 'X') as ph,
    case
        when kind is null or category is not null then category
        when on_device then case
            when lane_name = 'Steps' then 'xla_step'
            when is_stream and regexp_matches(name, '^mem(cpy|set)', 'i') then 'gpu_memcpy'
            when is_stream then 'kernel'
            when lane_name = 'XLA Ops' and not has_streams then 'tpu_op'
            else 'gpu_user_annotation'
        end
        when contains(args, '"step_num"') and not are_there then 'xla_step'
        when starts_with(name, '$') then 'python_function'
        when contains(args, '"hlo_op"') or contains(args, '"long_name"')
            or regexp_full_match(name, '[\w/.]+:[A-Z]\w*') then 'xla_op'
        else 'xla_host'
    end as category,
    name, process, lane, start_ns, duration_ns, args, link, style
from placed, device_steps
where event_type is distinct from '{unsound}'
"""


def is_xla(names: Mapping[str, str]) -> bool:
    return any(name.endswith("/host:CPU") or _DEVICE.search(name) for name in names.values())


def device_numbers(names: Mapping[str, str]) -> dict[str, int]:
    found = {process: _DEVICE.search(name) for process, name in names.items()}
    return {process: int(match[1]) for process, match in found.items() if match}


def device_ranks(names: Mapping[str, str], busy: set[str | None]) -> dict[str, int]:
    """Ranks in the order of the devices that did any work, if there are several."""
    numbers = {process: n for process, n in device_numbers(names).items() if process in busy}
    order = sorted(set(numbers.values()))
    return several({process: order.index(number) for process, number in numbers.items()})


def categorised(paths: list[Path], names: Mapping[str, str], rules: Mapping[str, str]) -> Path:
    """Replace the files by one whose events have categories, and are classified by them."""
    events = _CATEGORISED.format(
        rows=parquet_rows(paths),
        devices=f"[{', '.join(map(quoted, device_numbers(names)))}]::varchar[]",
        unsound=event_sql.INVALID,
    )
    result = write_parquet(event_sql.classified(events, rules), paths[0].parent)
    for path in paths:
        path.unlink()
    return result
