import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    for name in ("order_key", "order_key_by_rank"):
        op.add_column("pipelines", sa.Column(name, sa.String()), schema="store")
    times = ("alone_s", "without_s", "recorded_s", "ideal_s")
    op.create_table(
        "slowdowns",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("scope", sa.String(), nullable=False),
        sa.Column("item", sa.String()),
        sa.Column("stage", sa.BigInteger()),
        sa.Column("cause", sa.String()),
        *(sa.Column(name, sa.Double(), nullable=False) for name in times),
        sa.Column("steps", sa.BigInteger(), nullable=False),
        schema="store",
    )
