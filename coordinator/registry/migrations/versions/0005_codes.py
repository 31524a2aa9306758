"""Codes beside jobs' reasons, the state `left`, the pin that devices trust, and what each score covers."""

import itertools

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


_CROWD = 20


def upgrade() -> None:
    op.add_column("custody", sa.Column("pin", sa.Text()))
    op.add_column("checkpoints", sa.Column("peak_norm", sa.Double()))
    op.execute("UPDATE checkpoints SET peak_norm = update_norm")
    op.add_column("rounds", sa.Column("scored_samples", sa.BigInteger()))
    op.add_column("rounds", sa.Column("scored_devices", sa.Integer()))
    op.add_column("rounds", sa.Column("scored_by", sa.JSON()))
    op.add_column("rounds", sa.Column("short", sa.Boolean(), nullable=False, server_default=sa.false()))
    _fill_in_rounds(op.get_bind())
    _forget_private_names(op.get_bind())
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


def _fill_in_rounds(connection: sa.Connection) -> None:
    tables = sa.MetaData()
    jobs, rounds, work = (
        sa.Table(name, tables, autoload_with=connection) for name in ("jobs", "rounds", "assignments")
    )
    for job, settings in connection.execute(sa.select(jobs.c.id, jobs.c.settings)).all():
        accepted = (work.c.job_id == job) & (work.c.outcome == "accepted")
        of_job, rules = rounds.update().where(rounds.c.job_id == job), settings.get("round", {})
        if rules.get("mode") != "async":
            counted = sa.select(work.c.counted_in).where(accepted).group_by(work.c.counted_in)
            few = counted.having(sa.func.count() < rules.get("min_devices", 1))
            connection.execute(of_job.where(rounds.c.number.in_(few)).values(short=True))
        # Devices score the model that they start from.
        query = sa.select(work.c.round - 1, work.c.device_id, work.c.holdout_samples)
        scores = connection.execute(
            query.where(accepted, work.c.holdout_samples > 0).order_by(work.c.round, work.c.id)
        )
        for number, rows in itertools.groupby(scores.all(), lambda row: row[0]):
            samples = {device: held_out for _, device, held_out in rows}
            cover = {"scored_devices": len(samples), "scored_samples": sum(samples.values())}
            ids = {"scored_by": sorted(samples)} if len(samples) < _CROWD else {}
            connection.execute(of_job.where(rounds.c.number == number).values(**cover, **ids))


def _forget_private_names(connection: sa.Connection) -> None:
    """Offers named classes and columns, and a device's errors could quote its cells."""
    tables = sa.MetaData()
    jobs, devices, work = (
        sa.Table(n, tables, autoload_with=connection) for n in ("jobs", "devices", "assignments")
    )
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA secure_delete = ON")
    for device, offers in connection.execute(sa.select(devices.c.id, devices.c.offers)).all():
        kept = {
            name: {k: v for k, v in o.items() if k in ("samples", "shape", "kind")}
            for name, o in offers.items()
        }
        connection.execute(devices.update().where(devices.c.id == device).values(offers=kept))
    for job, settings in connection.execute(sa.select(jobs.c.id, jobs.c.settings)).all():
        if "local" in settings.get("data", {}):
            told = (work.c.job_id == job) & work.c.outcome.in_(["declined", "failed"])
            connection.execute(work.update().where(told).values(reason="the agent's log has the details"))
