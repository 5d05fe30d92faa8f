import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    op.create_table(
        "candidates",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("advice_id", sa.String(), nullable=False),
        sa.Column("machine", sa.String(), nullable=False),
        sa.Column("machines", sa.BigInteger(), nullable=False),
        sa.Column("step_s", sa.Double(), nullable=False),
        sa.Column("step_low_s", sa.Double(), nullable=False),
        sa.Column("step_high_s", sa.Double(), nullable=False),
        sa.Column("peak_memory_gib", sa.Double(), nullable=False),
        sa.Column("gpu_memory_gib", sa.Double(), nullable=False),
        sa.Column("fit_chance", sa.Double(), nullable=False),
        sa.Column("time_parts_s", sa.JSON(), nullable=False),
        sa.Column("memory_parts_gib", sa.JSON(), nullable=False),
        sa.Column("learned_from", sa.JSON(), nullable=False),
        sa.Column("megatron_flags", sa.String(), nullable=False),
        sa.Column("torchtitan_flags", sa.String(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("goodput_fraction", sa.Double(), nullable=False),
        sa.Column("deadline_days", sa.Double(), nullable=True),
        sa.Column("budget_usd", sa.Double(), nullable=True),
        sa.Column("trial", sa.String(), nullable=False),
        sa.Column("notes", sa.JSON(), nullable=False),
        schema="store",
    )
