"""A code beside each job's reason, and a state for devices that have left."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("code", sa.Text(), nullable=False, server_default=""))
    # Until now only the wording told these apart.
    op.execute("UPDATE jobs SET code = 'diverged' WHERE state = 'failed' AND reason LIKE '%diverged%'")
    op.execute(
        "UPDATE jobs SET code = 'stopped_early' WHERE state = 'finished' AND reason LIKE '%stopped early%'"
    )
    op.execute(
        "UPDATE devices SET admission = 'left' "
        "WHERE admission = 'revoked' AND reason = 'it left the federation'"
    )
