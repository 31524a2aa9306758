"""Sweeps, and the jobs that they have submitted or will submit."""

from collections.abc import Collection, Sequence

from sqlalchemy import delete, select, update

from coordinator.registry.database import Database
from coordinator.registry.tables import JobRow, MemberRow, SweepFileRow, SweepRow
from coordinator.states import JobState
from potluck.errors import NotFoundError
from potluck.text import printable

Members = list[tuple[MemberRow, JobRow | None]]


class Sweeps:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, sweep: SweepRow, members: Sequence[MemberRow], blobs: Collection[str]) -> None:
        with self._database.writing() as session:
            if not session.get(SweepRow, sweep.id):
                session.add(sweep)
                session.flush()
                session.add_all([*members, *(SweepFileRow(sweep_id=sweep.id, blob=blob) for blob in blobs)])

    def all(self) -> list[SweepRow]:
        with self._database.reading() as session:
            return list(session.scalars(select(SweepRow).order_by(SweepRow.created_at)))

    def find(self, reference: str) -> SweepRow:
        """By id, or by name, where the newest wins."""
        for sweep in reversed(self.all()):
            if reference in (sweep.id, sweep.name):
                return sweep
        raise NotFoundError(f'there is no sweep "{printable(reference, 100)}".')

    def members(self, sweep: str) -> Members:
        """Each with its job, once that exists. A job that was deleted is there too."""
        query = select(MemberRow, JobRow).filter_by(sweep_id=sweep).order_by(MemberRow.place)
        with self._database.reading() as session:
            return [
                (row[0], row[1])
                for row in session.execute(query.outerjoin(JobRow, JobRow.id == MemberRow.job_id))
            ]

    def refuse(self, member: MemberRow, reason: str) -> None:
        with self._database.writing() as session:
            own = update(MemberRow).filter_by(sweep_id=member.sweep_id, place=member.place)
            session.execute(own.values(refusal=reason))

    def halve(self, sweep: str, dropped: Collection[int], rung: int | None) -> None:
        """One transaction, so that no restart halves it twice."""
        with self._database.writing() as session:
            chosen = update(MemberRow).filter_by(sweep_id=sweep).where(MemberRow.place.in_(dropped))
            session.execute(chosen.values(dropped=True))
            session.execute(update(SweepRow).filter_by(id=sweep).values(rung=rung))

    def end(self, sweep: str, state: JobState) -> None:
        with self._database.writing() as session:
            session.execute(update(SweepRow).filter_by(id=sweep, state=JobState.RUNNING).values(state=state))
            session.execute(delete(SweepFileRow).filter_by(sweep_id=sweep))
