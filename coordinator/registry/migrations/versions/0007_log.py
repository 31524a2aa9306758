"""Rounds that are kept as their updates, between whole states."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("checkpoints", sa.Column("logged", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column(
        "checkpoints", sa.Column("exportable", sa.Boolean(), nullable=False, server_default=sa.true())
    )
    op.execute("UPDATE checkpoints SET exportable = (master IS NOT NULL)")
    op.create_table(
        "logged_updates",
        sa.Column("job_id", sa.Text(), sa.ForeignKey("jobs.id"), primary_key=True),
        sa.Column("version", sa.Integer(), primary_key=True),
        sa.Column("place", sa.Integer(), primary_key=True),
        sa.Column("blob", sa.Text(), nullable=False),
        sa.Column("base_version", sa.Integer(), nullable=False),
        sa.Column("samples", sa.BigInteger(), nullable=False),
        sa.Column("loss", sa.Double(), nullable=False),
        sa.Column("coefficient", sa.Double(), nullable=False),
    )
