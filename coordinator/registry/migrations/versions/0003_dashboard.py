"""What the dashboard reads: the coordinator's pulse, a job's sweep, and an index for totals."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "pulse",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("running", sa.Boolean(), nullable=False),
        sa.Column("jobs", sa.JSON(), nullable=False),
        sa.Column("resting", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_pulse"),
    )
    op.add_column("jobs", sa.Column("sweep", sa.Text(), nullable=True))
    columns = ["device_id", "outcome", "job_id", "trained", "train_seconds"]
    op.create_index("ix_assignments_totals", "assignments", columns)
