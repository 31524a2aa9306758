"""A Flower app's messages, which are assignments, and the blobs that a replay of it needs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from coordinator.registry.database import Database
from coordinator.registry.jobs import EXISTS
from coordinator.registry.tables import AssignmentRow, JobRow, RoundRow, ShardRow
from coordinator.states import JobState, Outcome


class Apps:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, job: str, rows: Sequence[dict[str, Any]], blobs: Collection[str]) -> None:
        """`blobs` are those of all its messages that are open."""
        with self._database.writing() as session:
            if session.get(AssignmentRow, rows[0]["id"]) is None:
                session.add_all(AssignmentRow(**row, outcome=Outcome.WORKING) for row in rows)
                _keep_only(session, job, "message", blobs)

    def end(self, number: int, columns: Mapping[str, Any]) -> None:
        """One that ends only because its job has keeps its list of blobs, which marks it."""
        with self._database.writing() as session:
            row = session.get_one(AssignmentRow, number)
            if not JobState(session.get_one(JobRow, row.job_id).state).ended:
                row.message = {**(row.message or {}), "blobs": []}
            for column, value in columns.items():
                setattr(row, column, value)
            if row.outcome == Outcome.ACCEPTED:
                session.merge(ShardRow(job_id=row.job_id, split="reply", blob=row.update_blob))

    def journal(self, job: str) -> list[AssignmentRow]:
        with self._database.reading() as session:
            return list(
                session.scalars(select(AssignmentRow).filter_by(job_id=job).order_by(AssignmentRow.id))
            )

    def was_cut_off(self, job: str) -> bool:
        """Whether the job has ended with messages under way."""
        return any(row.ended_at and row.message and row.message["blobs"] for row in self.journal(job))

    def message_before(self, job: str, device: str, number: int) -> int:
        query = select(func.max(AssignmentRow.id)).filter_by(device_id=device, job_id=job, slot=0)
        with self._database.reading() as session:
            return session.scalar(query.where(AssignmentRow.id < number)) or 0

    def commit(self, round_: RoundRow, rounds: int) -> None:
        with self._database.writing() as session:
            session.merge(round_)
            values = {"committed": round_.number, "rounds": rounds, "target": rounds}
            session.execute(update(JobRow).filter_by(id=round_.job_id).values(values))

    def keep_results(self, job: str, blobs: Mapping[str, str]) -> None:
        """Its "files" and its "log"."""
        with self._database.writing() as session:
            for kind, digest in (
                blobs.items() if session.scalar(select(JobRow.id).filter_by(id=job).where(EXISTS)) else ()
            ):
                _keep_only(session, job, kind, [digest])

    def result(self, job: str, kind: str) -> str | None:
        with self._database.reading() as session:
            return session.scalar(select(ShardRow.blob).filter_by(job_id=job, split=kind))


def _keep_only(session: Session, job: str, kind: str, blobs: Collection[str]) -> None:
    kept = set(session.scalars(select(ShardRow.blob).filter_by(job_id=job, split=kind)))
    if dropped := kept.difference(blobs):
        session.execute(delete(ShardRow).filter_by(job_id=job, split=kind).where(ShardRow.blob.in_(dropped)))
    session.add_all(ShardRow(job_id=job, split=kind, blob=blob) for blob in set(blobs) - kept)
