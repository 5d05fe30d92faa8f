"""Attempts, long tables as series whose rows can move to Parquet, pipeline orders and advice.

It moves no row out of the database: the next write does that, as it would for any full table.
"""

import random
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TEXT, INT, REAL, JSON, FLAG = sa.String, sa.BigInteger, sa.Double, sa.JSON, sa.Boolean
MOMENT = sa.DateTime(timezone=True)
# Each one's required and optional columns.
LONG_TABLES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "metrics": (
        {"name": TEXT},
        {"step": INT, "epoch": REAL, "rank": INT, "value": REAL, "logged_at": MOMENT},
    ),
    "logged_steps": ({"step": INT}, {"epoch": INT, "started_at": MOMENT, "duration_s": REAL}),
    "device_samples": (
        {"device": TEXT, "name": TEXT, "value": REAL},
        {"source": TEXT, "sample": INT, "host": TEXT, "sampled_at": MOMENT},
    ),
}


def upgrade() -> None:
    _add_columns(
        "runs",
        tokens=INT,
        tokens_per_gpu_s=REAL,
        mfu=REAL,
        gpus=INT,
        gpu_name=TEXT,
        partition=TEXT,
        grouped_by=TEXT,
        merged_ids=JSON,
    )
    _add_columns("epochs", attempt=INT, is_abandoned=FLAG)
    op.execute("update store.epochs set attempt = 1, is_abandoned = false")
    _add_attempts()
    _add_series()
    _describe_sources()
    _create(
        "span_sums", {"run_id": TEXT, "key": TEXT, "warnings": JSON}, ranks=INT, duration_s=REAL
    )
    _add_pipeline_orders()
    _add_candidates()


def _add_pipeline_orders() -> None:
    _add_columns("operations", self_ns=INT)
    _add_columns("rank_sums", data_wait_fraction=REAL)
    _add_columns("pipelines", order_key=TEXT, order_key_by_rank=TEXT)
    _add_columns("schedules", chunks=INT, order_key=TEXT, passes=JSON, balanced_s=REAL)
    _add_columns("placements", model_stages=JSON, balanced_share=REAL, balanced_layers=INT)
    times = dict.fromkeys(["alone_s", "without_s", "recorded_s", "ideal_s"], REAL)
    required = {"run_id": TEXT, "scope": TEXT, "steps": INT}
    _create("slowdowns", required | times, item=TEXT, stage=INT, cause=TEXT)


def _add_candidates() -> None:
    texts = ["run_id", "advice_id", "machine", "megatron_flags", "torchtitan_flags", "trial"]
    reals = ["step_s", "step_low_s", "step_high_s", "peak_memory_gib", "gpu_memory_gib"]
    required: dict[str, Any] = dict.fromkeys(texts, TEXT)
    required |= dict.fromkeys([*reals, "fit_chance", "goodput_fraction"], REAL)
    required |= dict.fromkeys(["machines", "tokens"], INT)
    required |= dict.fromkeys(["time_parts_s", "memory_parts_gib", "learned_from", "notes"], JSON)
    _create("candidates", required, deadline_days=REAL, budget_usd=REAL)


def _add_attempts() -> None:
    _create(
        "attempts",
        {"run_id": TEXT, "attempt": INT},
        submitted_at=MOMENT,
        started_at=MOMENT,
        last_logged_at=MOMENT,
        duration_s=REAL,
        first_step=INT,
        last_step=INT,
        status=TEXT,
        cause=TEXT,
        message=TEXT,
        job_id=TEXT,
        changed_params=JSON,
    )
    op.execute("""
        insert into store.attempts by name
        select run_id, 1 as attempt, min(step) as first_step, max(step) as last_step
        from store.logged_steps group by run_id
    """)
    _create(
        "step_sums",
        {"run_id": TEXT, "steps": INT},
        median_s=REAL,
        longest_step=INT,
        longest_s=REAL,
        total_s=REAL,
    )
    op.execute("""
        insert into store.step_sums
        select run_id, count(*), median(duration_s), arg_max(step, duration_s), max(duration_s),
          sum(duration_s)
        from store.logged_steps group by run_id
    """)
    _create("scheduler_records", {"job_id": TEXT, "first_ns": INT, "reading": JSON})


def _add_series() -> None:
    _create(
        "series",
        {"run_id": TEXT, "series_id": INT, "table_name": TEXT, "rows": INT, "attempt": INT},
        rank=INT,
        abandoned_from_step=INT,
        abandoned_from_epoch=REAL,
        hidden_names=JSON,
    )
    _create(
        "series_sums",
        {"series_id": INT, "name": TEXT, "points": INT},
        rank=INT,
        min_value=REAL,
        max_value=REAL,
        diverged_step=INT,
        **{
            f"{end}_{name}": kind
            for end in ("first", "last")
            for name, kind in {"step": INT, "epoch": REAL, "at": MOMENT, "value": REAL}.items()
        },
    )
    names = {"table_name": TEXT, "file_name": TEXT, "sha256": TEXT}
    _create("segments", names | {"rows": INT, "first_series": INT, "last_series": INT})
    first_id = random.getrandbits(59)
    for number, (table, (required, optional)) in enumerate(LONG_TABLES.items()):
        # New ids are the time in nanoseconds. These follow the runs' order, and lie far below.
        op.execute(f"""
            insert into store.series by name
            select run_id, '{table}' as table_name, count(*) as rows, 1 as attempt,
              {first_id} + 3 * row_number() over (order by min(added_at), run_id) + {number}
                as series_id
            from store.{table} join store.runs using (run_id) group by run_id
        """)
        op.execute(f"alter table store.{table} rename to earlier_{table}")
        _create(table, {"series_id": INT} | required, **optional)
        op.execute(f"""
            insert into store.{table} by name
            select series_id, earlier.* exclude (run_id)
            from store.earlier_{table} as earlier
            join store.series on series.run_id = earlier.run_id and table_name = '{table}'
            order by earlier.rowid
        """)
        op.drop_table(f"earlier_{table}", schema="store")


def _describe_sources() -> None:
    _add_columns("sources", pieces=JSON, edges=INT, stamp=INT, folder=TEXT, reading=JSON)
    # A later launch can then tell which stored log it carries on from.
    op.execute("""
        update store.sources
        set outline = json_merge_patch(outline, {
          first_step: attempts.first_step, last_step: attempts.last_step, status: runs.status
        }::json)
        from store.attempts join store.runs using (run_id)
        where sources.run_id = attempts.run_id and (outline ->> 'role') = 'log'
    """)
    # It only spared the reading of unchanged files.
    op.drop_table("seen_files", schema="store")

    op.execute("alter table store.deletions rename to earlier_deletions")
    _create(
        "deletions",
        {"deleted_run_id": TEXT},
        deleted_ns=INT,
        place=TEXT,
        content=TEXT,
        part=INT,
        sha256=TEXT,
        bytes=INT,
        pieces=JSON,
        first_ns=INT,
        opening=JSON,
    )
    op.execute("""
        insert into store.deletions by name
        select deleted_run_id, part, sha256, bytes, first_ns,
          sha256(experiment || '/' || path) as place,
          sha256(experiment || '/' || parse_filename(path, 'forward_slash') || '/' || sha256)
            as content
        from store.earlier_deletions
    """)
    op.drop_table("earlier_deletions", schema="store")


def _create(table: str, required: dict[str, Any], **optional: Any) -> None:
    columns = [sa.Column(name, kind, nullable=False) for name, kind in required.items()]
    columns += [sa.Column(name, kind) for name, kind in optional.items()]
    op.create_table(table, *columns, schema="store")


def _add_columns(table: str, **columns: Any) -> None:
    for name, kind in columns.items():
        op.add_column(table, sa.Column(name, kind), schema="store")
