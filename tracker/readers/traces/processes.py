"""Tell the ranks apart in a file that holds several: a merged trace, or one process's GPUs."""

import re
from pathlib import Path

from tracker.readers.traces.engine import cursor, parquet_rows, quoted, rewritten, write_parquet
from tracker.readers.traces.event_sql import EventCount

_RANK = re.compile(r"(?<![a-z])(?:rank|worker|node)[-_ :=]{0,2}(\d{1,6})(?![\d.])", re.IGNORECASE)

_NAMES = """
select process, string_agg(coalesce(args ->> 'name', args ->> 'labels'), ' ' order by name desc)
from {rows}
where event_type = 'M' and name in ('process_name', 'process_labels')
group by process
"""

_MARKS_FOR_ALL = """
select marks.* replace (unmarked.rank as rank)
from (from {rows} where phase = 'step' and rank = {lowest}) as marks
cross join (
    select rank from {rows} except select rank from {rows} where phase = 'step'
) as unmarked
"""


def process_names(paths: list[Path]) -> dict[str, str]:
    with cursor() as connection:
        rows = connection.execute(_NAMES.format(rows=parquet_rows(paths))).fetchall()
    return {process: name for process, name in rows if process is not None and name}


def named_ranks(counts: list[EventCount], names: dict[str, str]) -> dict[str, int]:
    """The rank of each process that is called `rank 3` or the like, if there are several ranks."""
    processes = {count.process for count in counts if count.process}
    found = {each: _RANK.search(names.get(each, "")) or _RANK.search(each) for each in processes}
    return several({process: int(match[1]) for process, match in found.items() if match})


def numbered(processes: list[str | None]) -> dict[str, int]:
    """Ranks in the order of these processes' numbers, if there are several."""
    numbers = sorted({each for each in processes if each and each.isdecimal()}, key=int)
    return several({process: rank for rank, process in enumerate(numbers)})


def several(ranks: dict[str, int]) -> dict[str, int]:
    return ranks if len(set(ranks.values())) > 1 else {}


def with_ranks(paths: list[Path], ranks: dict[str, int]) -> list[Path]:
    """Give each row its process's rank. Other processes, such as the host, go to the lowest rank,
    whose step marks stand for every rank that has none."""
    lowest = min(ranks.values())
    cases = " ".join(f"when {quoted(process)} then {rank}" for process, rank in ranks.items())
    query = f"select * replace (case process {cases} else {lowest} end as rank) from {{rows}}"
    paths = [rewritten(path, query) for path in paths]
    marks = _MARKS_FOR_ALL.format(rows=parquet_rows(paths), lowest=lowest)
    return [*paths, write_parquet(marks, paths[0].parent)]
