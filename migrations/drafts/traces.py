import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    op.add_column("operations", sa.Column("self_ns", sa.BigInteger()), schema="store")
    op.add_column("rank_sums", sa.Column("data_wait_fraction", sa.Double()), schema="store")
