"""The devices' totals tell scoring from training."""

from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.drop_index("ix_assignments_totals", "assignments")
    columns = ["device_id", "outcome", "evaluate_only", "job_id", "trained", "train_seconds"]
    op.create_index("ix_assignments_totals", "assignments", columns)
