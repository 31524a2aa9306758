"""Assignments, from issue to outcome."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import exists, func, select, update

from coordinator.registry.database import Database
from coordinator.registry.jobs import EXISTS
from coordinator.registry.tables import AssignmentRow, DeviceRow, JobRow
from coordinator.states import Admission, JobState, Outcome

_OPEN = AssignmentRow.outcome.in_([Outcome.WORKING, Outcome.RECEIVED])
# After this many rounds, what a device once left out says little about the model.
_RESIDUAL_ROUNDS = 32


class Assignments:
    def __init__(self, database: Database) -> None:
        self._database = database

    def next_id(self) -> int:
        """Starting from the clock keeps ids unique even after an older backup is restored."""
        with self._database.reading() as session:
            return max((session.scalar(select(func.max(AssignmentRow.id))) or 0) + 1, int(time.time() * 1000))

    def add(self, rows: Sequence[dict[str, Any]]) -> None:
        with self._database.writing() as session:
            if rows and session.get(AssignmentRow, rows[0]["id"]) is None:
                session.add_all(AssignmentRow(**row, outcome=Outcome.WORKING) for row in rows)

    def change(self, rows: list[dict[str, Any]]) -> None:
        """Each has an id, and the columns to set."""
        with self._database.writing() as session:
            session.execute(update(AssignmentRow), rows)

    def forget_counts(self, job: str, number: int) -> None:
        with self._database.writing() as session:
            session.execute(
                update(AssignmentRow).filter_by(job_id=job, round=number).values(holdout_counts=None)
            )

    def get(self, ids: Iterable[int]) -> list[AssignmentRow]:
        return self._where(AssignmentRow.id.in_(ids))

    def open(self, job: str) -> list[AssignmentRow]:
        return self._where((AssignmentRow.job_id == job) & _OPEN)

    def of_round(self, job: str, number: int) -> list[AssignmentRow]:
        return self._where((AssignmentRow.job_id == job) & (AssignmentRow.round == number))

    def most_spent(self, job: str) -> tuple[int, float]:
        """The most updates that have come from one device, and the highest epsilon that one has told."""
        each = (
            select(func.count().label("updates"), func.max(AssignmentRow.epsilon).label("epsilon"))
            .where(AssignmentRow.job_id == job, AssignmentRow.received_at.is_not(None))
            .where(~AssignmentRow.evaluate_only)
            .group_by(AssignmentRow.device_id)
            .subquery()
        )
        with self._database.reading() as session:
            most = session.execute(select(func.max(each.c.updates), func.max(each.c.epsilon))).one()
        return most[0] or 0, most[1] or 0.0

    def jobs_of(self, device: str) -> list[JobRow]:
        """Those that have accepted work from it, the newest first."""
        accepted = exists().where(
            AssignmentRow.device_id == device,
            AssignmentRow.outcome == Outcome.ACCEPTED,
            AssignmentRow.job_id == JobRow.id,
        )
        with self._database.reading() as session:
            return list(
                session.scalars(select(JobRow).where(EXISTS, accepted).order_by(JobRow.created_at.desc()))
            )

    def cancel_orphans(self) -> None:
        """Those that a crash left open in a job that had just ended, or on a device that had just gone."""
        ended = select(JobRow.id).where(JobRow.state.in_([state for state in JobState if state.ended]))
        gone = select(DeviceRow.id).where(DeviceRow.admission.in_([Admission.REVOKED, Admission.LEFT]))
        orphaned = AssignmentRow.job_id.in_(ended) | AssignmentRow.device_id.in_(gone)
        values = {"outcome": Outcome.CANCELLED, "reason": "it is no longer wanted", "ended_at": time.time()}
        with self._database.writing() as session:
            session.execute(update(AssignmentRow).where(_OPEN, orphaned).values(values))

    def residual_sources(self, job: str, number: int, workers: Iterable[tuple[str, int]]) -> list[int]:
        """For each worker, the assignment whose residual carries over into round `number`, or 0."""
        judged = (
            select(AssignmentRow.id, AssignmentRow.outcome, AssignmentRow.round)
            .filter_by(job_id=job, evaluate_only=False)
            .where(AssignmentRow.outcome.in_([Outcome.ACCEPTED, Outcome.REJECTED, Outcome.DIVERGED]))
            .order_by(AssignmentRow.id.desc())
        )
        with self._database.reading() as session:
            lasts = [
                session.execute(judged.filter_by(device_id=d, slot=s).limit(1)).first() for d, s in workers
            ]
        return [
            last.id
            if last and last.outcome == Outcome.ACCEPTED and number - last.round <= _RESIDUAL_ROUNDS
            else 0
            for last in lasts
        ]

    def _where(self, condition: Any) -> list[AssignmentRow]:
        with self._database.reading() as session:
            return list(session.scalars(select(AssignmentRow).where(condition).order_by(AssignmentRow.id)))
