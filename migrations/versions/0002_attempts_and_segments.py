"""Attempts, and long series in Parquet segments."""

import runpy
from pathlib import Path

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for name, kind in [
        ("tokens", sa.BigInteger()),
        ("tokens_per_gpu_s", sa.Double()),
        ("mfu", sa.Double()),
        ("gpus", sa.BigInteger()),
        ("gpu_name", sa.String()),
        ("partition", sa.String()),
    ]:
        op.add_column("runs", sa.Column(name, kind), schema="store")
    for draft in sorted(Path(__file__).parents[1].glob("drafts/*.py")):
        runpy.run_path(str(draft))["upgrade"]()
