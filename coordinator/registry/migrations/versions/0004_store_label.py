"""The registry's store and leader, and devices that are forgotten once they are gone."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    custody = op.create_table(
        "custody",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("label", sa.Text(), nullable=True),
        sa.Column("leader", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_custody"),
    )
    op.bulk_insert(custody, [{"id": 1}])
    op.add_column("devices", sa.Column("ephemeral", sa.Boolean(), nullable=False, server_default=sa.false()))
