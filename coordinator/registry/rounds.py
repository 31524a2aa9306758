"""Committed rounds, and the bounded history of checkpoints behind them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from coordinator.cover import alike, best_of
from coordinator.registry.database import Database
from coordinator.registry.tables import AssignmentRow, CheckpointRow, JobRow, RoundRow
from coordinator.states import Outcome

KEPT_MASTERS = 5
_KEPT_DELTAS = 200


class Rounds:
    def __init__(self, database: Database) -> None:
        self._database = database

    def commit(
        self, round_: RoundRow, checkpoint: CheckpointRow, outcomes: list[dict[str, Any]], snapshot_size: int
    ) -> None:
        """The one transaction that makes a round exist."""
        with self._database.writing() as session:
            session.merge(round_)
            session.merge(checkpoint)
            session.execute(update(AssignmentRow), outcomes)
            session.execute(update(JobRow).filter_by(id=round_.job_id).values(committed=round_.number))
            _prune(session, round_.job_id, snapshot_size)

    def score(self, job: str, number: int, scores: Mapping[str, Any]) -> None:
        """`scores` are columns."""
        with self._database.writing() as session:
            values = {**scores, "score_due": False}
            session.execute(update(RoundRow).filter_by(job_id=job, number=number).values(values))
            _prune(session, job, math.inf)

    def since(self, job: str, number: int) -> list[RoundRow]:
        query = select(RoundRow).where(RoundRow.job_id == job, RoundRow.number >= number)
        with self._database.reading() as session:
            return list(session.scalars(query.order_by(RoundRow.number)))

    def unscored(self) -> list[RoundRow]:
        with self._database.reading() as session:
            return list(session.scalars(select(RoundRow).filter_by(score_due=True).order_by(RoundRow.number)))

    def best(self, job: str) -> RoundRow | None:
        with self._database.reading() as session:
            number = best_of(_kept(session, job))
            return None if number is None else session.get(RoundRow, (job, number))

    def since_best(self, job: str) -> tuple[int, int]:
        """The best round, and how many scores of its cover have come after it, if the latest is one."""
        if not (best := self.best(job)):
            return 0, 0
        later = [alike(row, best) for row in self.since(job, best.number + 1) if row.test_loss is not None]
        return best.number, sum(later) if later and later[-1] else 0

    def checkpoints(self, job: str) -> dict[int, CheckpointRow]:
        with self._database.reading() as session:
            return {row.version: row for row in session.scalars(select(CheckpointRow).filter_by(job_id=job))}

    def publishes(self, job: str, digest: str) -> bool:
        """Whether the blob is one of the job's snapshots or deltas."""
        named = (CheckpointRow.published == digest) | (CheckpointRow.delta == digest)
        with self._database.reading() as session:
            return (
                session.scalar(select(CheckpointRow.version).filter_by(job_id=job).where(named)) is not None
            )

    def checkpoint(self, job: str, version: int) -> CheckpointRow | None:
        with self._database.reading() as session:
            return session.get(CheckpointRow, (job, version))


def _kept(session: Session, job: str) -> Sequence[RoundRow]:
    """The rounds whose model can be exported."""
    versions = select(CheckpointRow.version).filter_by(job_id=job).where(CheckpointRow.master.is_not(None))
    return session.scalars(
        select(RoundRow).where(RoundRow.job_id == job, RoundRow.number.in_(versions))
    ).all()


def _prune(session: Session, job: str, snapshot_size: float) -> None:
    rows = session.scalars(
        select(CheckpointRow).filter_by(job_id=job).order_by(CheckpointRow.version.desc())
    ).all()
    latest = rows[0].version
    under_way = select(AssignmentRow.round - 1, AssignmentRow.outcome).where(
        AssignmentRow.job_id == job, AssignmentRow.outcome.in_([Outcome.WORKING, Outcome.RECEIVED])
    )
    bases = session.execute(under_way.distinct()).all()
    in_training = {version for version, outcome in bases if outcome == Outcome.WORKING}
    # A late update brings its device's score of the model that it started from, which can change the best.
    kept, unsettled = _kept(session, job), {version for version, _ in bases}
    unsettled &= {row.number for row in kept if row.scored_devices or row.test_loss is None}
    masters = {best_of(kept), best_of(row for row in kept if row.number not in unsettled), *unsettled}
    masters.update(row.number for row in kept if row.score_due)
    chain = 0
    for row in rows:
        chain += row.delta_size
        if row.version == latest:
            continue
        row.strategy_state = None
        if row.version <= latest - KEPT_MASTERS and row.version not in masters:
            if row.master:
                session.execute(
                    update(RoundRow).filter_by(job_id=job, number=row.version).values(details=None)
                )
            row.master = None
        if row.version not in in_training:
            row.published = None
        if chain > snapshot_size or row.version <= latest - _KEPT_DELTAS:  # a snapshot serves better
            row.delta = None
        if not (row.master or row.published or row.delta):
            session.delete(row)
