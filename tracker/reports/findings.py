"""What stands out in a run, as plain sentences. Every number is read from a public view."""

import re
from collections.abc import Callable, Iterator
from typing import TypeAlias

from tracker.records import Row
from tracker.reports.units import dollars, number, percent, seconds, shortened, size
from tracker.results import counted
from tracker.store.connections import Connection, fetch_rows

# Rows of a view for this run, given the view's name and what follows the WHERE clause.
Ask: TypeAlias = Callable[..., list[Row]]

# A share of a run's time below this is not worth a sentence.
NOTABLE_FRACTION = 0.05
OUTLIER_RATIO = 2
STRAGGLERS_NAMED = 3


def findings(connection: Connection, run_id: str) -> list[str]:
    """Trouble first, then where the time and the money went."""

    def ask(view: str, rest: str = "", columns: str = "*") -> list[Row]:
        query = f"select {columns} from {view} where run_id = ? {rest}"
        return fetch_rows(connection, query, [run_id])

    subjects = (_ending, _stragglers, _steps, _ranks, _operations, _epochs, _gpus, _stalls, _loss)
    return [sentence for subject in subjects for sentence in subject(ask)]


def _ending(ask: Ask) -> Iterator[str]:
    for run in ask("runs", "and status in ('failed', 'incomplete')"):
        after = f" after {seconds(run['duration_s'])}" if run["duration_s"] else ""
        if run["status"] == "incomplete":
            yield f"The record stops{after}, with no sign that the run finished."
        else:
            status = f" with exit status {run['exit_status']}" if run["exit_status"] else ""
            yield f"The run failed{after}{status}."


def _stragglers(ask: Ask) -> Iterator[str]:
    stragglers = ask("stragglers", "order by slowdown desc")
    for slow in stragglers[:STRAGGLERS_NAMED]:
        who = f"Rank {slow['rank']}" + (f" on {slow['host']}" if slow["host"] else "")
        times = f"{slow['slowdown']:.1f} times"
        if slow["cause"] == "slow compute":
            yield f"{who} computes {times} slower than its peers."
        else:
            yield f"{who} takes {times} as long as its peers to reach collectives, so they wait."
    if more := stragglers[STRAGGLERS_NAMED:]:
        yield f"The stragglers view lists {counted(len(more), 'more slow rank')}."


def _steps(ask: Ask) -> Iterator[str]:
    for steps in ask("step_summary"):
        if steps["bubble_fraction"] is not None:
            where = "host" if _is_on_host(ask) else "GPU"
            share = f"{percent(steps['bubble_fraction'])} of {where} time"
            cost = _part_of(steps["bubble_usd"], steps["cost_usd"])
            yield f"{share} is bubble{cost}."
        if median_s := steps["median_step_s"]:
            yield _pace(steps, median_s)


def _is_on_host(ask: Ask) -> bool:
    return bool(ask("rank_utilisation", "and basis = 'host' limit 1", "rank"))


def _pace(steps: Row, median_s: float) -> str:
    if steps["steps"] == 1:
        return f"Its one step takes {seconds(median_s)}."
    sentence = f"A step takes {seconds(median_s)} (the median of {steps['steps']:,})"
    if steps["longest_step_s"] >= OUTLIER_RATIO * median_s:
        sentence += f", but step {steps['longest_step']} took {seconds(steps['longest_step_s'])}"
    return f"{sentence}."


def _ranks(ask: Ask) -> Iterator[str]:
    ranks = ask("rank_utilisation", "and window_s > 0 order by rank")
    if not ranks:
        return
    idlest = max(ranks, key=lambda rank: rank["idle_s"])
    if idlest["idle_s"] >= NOTABLE_FRACTION * idlest["window_s"]:
        yield (
            f"Rank {idlest['rank']} is idle {'longest, ' if len(ranks) > 1 else ''}"
            f"for {seconds(idlest['idle_s'])} of {seconds(idlest['window_s'])}."
        )
    exposed = max(ranks, key=lambda rank: rank["exposed_communication_s"] or 0)
    if (exposed["exposed_communication_s"] or 0) >= NOTABLE_FRACTION * exposed["window_s"]:
        yield (
            f"Rank {exposed['rank']} spends {seconds(exposed['exposed_communication_s'])} on "
            f"communication alone: compute hides {percent(exposed['overlap_fraction'])} of it."
        )


def _operations(ask: Ask) -> Iterator[str]:
    # In a pipeline it would always be the backward pass.
    for top in ask("operations", "and work_fraction > 0 order by total_s desc limit 1"):
        if top["phase"] is None and NOTABLE_FRACTION <= top["work_fraction"] < 1:
            # A kernel's name goes on to list its types and arguments.
            name = re.sub(r"^void |(?<=\w)[(<].*", "", top["name"] or "unnamed")
            # Host operations nest, so the sum of all counts time more than once.
            share = f"{percent(top['work_fraction'])} of all work"
            amount = seconds(top["total_s"]) if _is_on_host(ask) else share
            yield (
                f"The largest operation is {shortened(name, 70)}: "
                f"{amount}, in {counted(top['calls'], 'call')}."
            )


def _epochs(ask: Ask) -> Iterator[str]:
    for epochs in ask("epoch_summary", "and mean_epoch_s is not null"):
        mean_usd, count = epochs["mean_epoch_cost_usd"], epochs["epochs"]
        cost = "" if mean_usd is None else f" and costs {dollars(mean_usd)}"
        basis = f" (the mean of {count:,})" if count > 1 else ""
        yield f"An epoch takes {seconds(epochs['mean_epoch_s'])}{cost}{basis}."
        (longest,) = ask("epochs", "order by duration_s desc nulls last limit 1")
        if longest["duration_s"] > 1.25 * epochs["mean_epoch_s"]:
            yield f"Epoch {longest['epoch']} is the slowest, at {seconds(longest['duration_s'])}."


def _gpus(ask: Ask) -> Iterator[str]:
    for idle in ask("idle_cost"):
        if idle["basis"] == "gpu monitor" and idle["idle_fraction"] is not None:
            cost = _part_of(idle["idle_usd"], idle["cost_usd"])
            yield f"The GPUs were idle {percent(idle['idle_fraction'])} of the time{cost}."
        if idle["unused_gpus"]:
            cost = _part_of(idle["unused_gpu_usd"], idle["cost_usd"])
            yield f"The run left {counted(idle['unused_gpus'], 'GPU')} unused{cost}."


def _stalls(ask: Ask) -> Iterator[str]:
    if stalls := ask("stalls", "order by duration_s desc"):
        longest = stalls[0]
        where = f" in epoch {longest['epoch']}" if longest["epoch"] is not None else ""
        reads = f", while {size(longest['read_bytes'])} were read" if longest["read_bytes"] else ""
        often = "once, for" if len(stalls) == 1 else f"{len(stalls):,} times, at worst for"
        yield f"All GPUs stalled {often} {seconds(longest['duration_s'])}{where}{reads}."


def _loss(ask: Ask) -> Iterator[str]:
    main_loss = "and name ilike '%loss' and points > 1 order by points desc, length(name) limit 1"
    for loss in ask("metric_summary", main_loss):
        name = f"The metric {loss['name']}"
        if loss["diverged_step"] is not None:
            yield f"{name} stopped being a finite number at step {loss['diverged_step']:,}."
        else:
            yield f"{name} went from {number(loss['first_value'])} to {number(loss['last_value'])}."


def _part_of(part_usd: float | None, whole_usd: float | None) -> str:
    if part_usd is None or not whole_usd:
        return ""
    return f": {dollars(part_usd)} of {dollars(whole_usd)}"
