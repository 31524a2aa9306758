"""The messages of Flower apps."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("assignments", sa.Column("message", sa.JSON()))
    op.add_column("assignments", sa.Column("answers", sa.JSON()))
    op.add_column("assignments", sa.Column("plain_bytes", sa.BigInteger()))
    with op.batch_alter_table("rounds") as rounds:
        rounds.alter_column("train_loss", existing_type=sa.Double(), nullable=True)
