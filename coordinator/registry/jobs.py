"""Jobs, and the blobs that they keep alive."""

from collections.abc import Iterable

from sqlalchemy import delete, select, union, update

from coordinator.registry.database import Database
from coordinator.registry.tables import AssignmentRow, CheckpointRow, JobRow, ShardRow
from coordinator.states import JobCode, JobState, Outcome
from potluck.errors import NotFoundError, PotluckError


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, job: JobRow, shards: Iterable[tuple[str, str]], first: CheckpointRow | None) -> None:
        with self._database.writing() as session:
            if session.get(JobRow, job.id):
                return
            session.add(job)
            session.flush()
            session.add_all(ShardRow(job_id=job.id, split=split, blob=blob) for split, blob in set(shards))
            if first:
                session.add(first)

    def prepare(self, recipe: str, layout: str, first: CheckpointRow) -> None:
        with self._database.writing() as session:
            session.execute(update(JobRow).filter_by(id=first.job_id).values(recipe=recipe, layout=layout))
            session.merge(first)

    def save(self, job: str, state: JobState, reason: str, code: JobCode, target: int, rounds: int) -> None:
        with self._database.writing() as session:
            values = {"state": state, "reason": reason, "code": code, "target": target, "rounds": rounds}
            session.execute(update(JobRow).filter_by(id=job).values(values))
            if state == JobState.CANCELLED:  # any other job can still be resumed
                session.execute(delete(ShardRow).filter_by(job_id=job, split="train"))

    def all(self) -> list[JobRow]:
        with self._database.reading() as session:
            return list(session.scalars(select(JobRow).order_by(JobRow.created_at)))

    def find(self, reference: str) -> JobRow:
        """By name, where the newest wins, or by the start of an id."""
        newest = select(JobRow).order_by(JobRow.created_at.desc())
        with self._database.reading() as session:
            if job := session.get(JobRow, reference) or session.scalar(
                newest.filter_by(name=reference).limit(1)
            ):
                return job
            found = session.scalars(
                newest.where(JobRow.id.startswith(reference, autoescape=True)).limit(2)
            ).all()
        if not found:
            raise NotFoundError(f'there is no job "{reference}". `coordinator jobs` lists them.')
        if len(found) > 1:
            raise PotluckError(f'several jobs have an id that starts with "{reference}". Give more of it.')
        return found[0]

    def blobs_in_use(self) -> set[str]:
        columns = (
            *(ShardRow.blob, JobRow.recipe, JobRow.layout, JobRow.train_manifest, JobRow.test_manifest),
            *(
                CheckpointRow.master,
                CheckpointRow.published,
                CheckpointRow.strategy_state,
                CheckpointRow.delta,
            ),
        )
        updates = select(AssignmentRow.update_blob).filter_by(outcome=Outcome.RECEIVED)
        with self._database.reading() as session:
            return set(filter(None, session.scalars(union(updates, *(select(column) for column in columns)))))
