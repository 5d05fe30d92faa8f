"""A stored plan as the JSON file that SkipPipe's trainer reads."""

import json
from pathlib import Path

from tracker.errors import TrackerError
from tracker.planning.stored import latest_plan
from tracker.scheduling.matching import with_matched_columns
from tracker.scheduling.problem import build_problem
from tracker.scheduling.routed import BASELINE
from tracker.scheduling.schedule_file import schedule_document
from tracker.scheduling.spec import Spec
from tracker.specs import validated
from tracker.store import Store


def export_schedule(store: Store, ref: str, output: Path) -> Path:
    stored = latest_plan(store, ref)
    routed = [kept for kept in stored.schedules if kept.lanes]
    if not routed:
        raise TrackerError(
            f"{ref} has no routes, which is what a schedule file holds. Make them with "
            "`tracker plan`, or see this run with `tracker export trace`."
        )
    problem = build_problem(validated(Spec, stored.spec, ref))
    if problem.route_length == 1:
        raise TrackerError(
            "A schedule file lists hops, and these routes have none. "
            "Plan with a longer pipeline.route_length."
        )
    skipping = [kept for kept in routed if kept.strategy != BASELINE]
    lanes_of = {kept.strategy: kept.lanes for kept in skipping if kept.lanes}
    placement = (skipping or routed)[0].placement
    if skipping and not problem.placement_is_fixed:
        # The file's baseline runs down the columns, whose order is nothing to the other strategies.
        placement = with_matched_columns(placement, problem.delays)
    document = schedule_document(problem, placement, lanes_of)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
    return output
