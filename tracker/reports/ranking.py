"""Schedules in order of merit: those that keep the rules first, then the quickest."""

import math

from tracker.records import Row
from tracker.results import Table
from tracker.store.connections import Connection, fetch_table

_RANKING = """
select experiment, version, strategy, method, if(count(seed) > 0, null, run) as run,
  nullif(count(distinct seed), 0) as seeds, avg(time_s) as time_s,
  if(count(distinct seed) > 1, min(time_s), null) as min_time_s,
  if(count(distinct seed) > 1, max(time_s), null) as max_time_s,
  avg(s_per_sample) as s_per_sample, avg(usd_per_sample) as usd_per_sample,
  avg(s_per_microbatch) as s_per_microbatch, avg(usd_per_microbatch) as usd_per_microbatch,
  avg(speedup) as speedup, bool_and(keeps_rules) as keeps_rules
from (
  select * replace (if(seed is null, run, null) as run)
  from schedule_comparison where run_id = any($1)
  -- Planning again with the same seed gives the same plan.
  qualify 1 = row_number()
    over (partition by experiment, version, strategy, coalesce(seed::varchar, run_id))
) as plans
group by experiment, version, strategy, method, plans.run
order by keeps_rules desc, if(
  bool_and(avg(plans.s_per_sample) is not null) over (),
  avg(plans.s_per_sample),
  avg(plans.s_per_microbatch)
)
"""


def ranking(connection: Connection, run_ids: list[str]) -> Table:
    """A row for each strategy of each version, with its seeds averaged."""
    table = fetch_table(connection, _RANKING, [run_ids])
    rows = table.dicts()
    if all((row["seeds"] or 0) < 2 for row in rows):
        table = table.without("seeds")
    if all(row["keeps_rules"] for row in rows):
        table = table.without("keeps_rules")
    if all(row["s_per_sample"] for row in rows):
        table = table.without("s_per_microbatch", "usd_per_microbatch")
    return table.without_empty_columns()


def best_first(plans: list[Row]) -> list[Row]:
    """Sorts rows of `schedule_comparison`."""
    time = "s_per_sample" if all(plan["s_per_sample"] for plan in plans) else "s_per_microbatch"
    return sorted(plans, key=lambda plan: (not plan["keeps_rules"], plan[time] or math.inf))
