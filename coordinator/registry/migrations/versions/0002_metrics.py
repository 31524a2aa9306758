"""Scores beyond loss and accuracy."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("rounds", sa.Column("metrics", sa.JSON(), nullable=True))
    op.add_column("assignments", sa.Column("holdout_metrics", sa.JSON(), nullable=True))
