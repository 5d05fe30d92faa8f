import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    for table, name, kind in [
        ("schedules", "chunks", sa.BigInteger()),
        ("schedules", "order_key", sa.String()),
        ("schedules", "passes", sa.JSON()),
        ("placements", "model_stages", sa.JSON()),
        ("placements", "balanced_share", sa.Double()),
        ("placements", "balanced_layers", sa.BigInteger()),
        ("schedules", "balanced_s", sa.Double()),
    ]:
        op.add_column(table, sa.Column(name, kind), schema="store")
