"""The guides of secure rounds, and the privacy budget that devices have spent."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("checkpoints", sa.Column("guide", sa.Text()))
    op.add_column("assignments", sa.Column("epsilon", sa.Double()))
