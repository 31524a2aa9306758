"""Jobs, and the blobs that they keep alive."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import Update, delete, func, literal, null, select, union, update

from coordinator.registry.database import Database
from coordinator.registry.tables import (
    AssignmentRow,
    ChangeRow,
    CheckpointRow,
    JobRow,
    LoggedUpdateRow,
    RoundRow,
    ShardRow,
    SweepFileRow,
)
from coordinator.states import JobCode, JobState, Outcome
from potluck.errors import NotFoundError, PotluckError

EXISTS = JobRow.state != JobState.DELETED
_OF_JOB = ("recipe", "layout", "train_manifest", "test_manifest")


class Use(NamedTuple):
    digest: str
    job: JobRow
    kind: str  # the column that names it, a shard's split, "update" or "logged"
    round: int | None
    whole: int  # the job's latest whole state, from which it would go on after a restart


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

    def prepare(self, job: JobRow, shards: Iterable[tuple[str, str]], first: CheckpointRow) -> None:
        """Records what the devices' data has settled."""
        settled = ("settings", "choices", "notices", "waiting_files", "test_manifest", "recipe", "layout")
        with self._database.writing() as session:
            values = {"recipe_format": 2, **{column: getattr(job, column) for column in settled}}
            if not session.scalar(
                update(JobRow).filter_by(id=job.id).where(EXISTS).values(values).returning(JobRow.id)
            ):
                return
            session.execute(delete(ShardRow).filter_by(job_id=job.id, split="test_file"))
            for split, blob in set(shards):
                session.merge(ShardRow(job_id=job.id, split=split, blob=blob))
            session.merge(first)

    def upgrade_recipe(self, job: str, recipe: str) -> None:
        with self._database.writing() as session:
            session.execute(update(JobRow).filter_by(id=job).values(recipe=recipe, recipe_format=2))

    def save(self, job: str, state: JobState, reason: str, code: JobCode, target: int, rounds: int) -> None:
        with self._database.writing() as session:
            values = {"state": state, "reason": reason, "code": code, "target": target, "rounds": rounds}
            session.execute(update(JobRow).filter_by(id=job).where(EXISTS).values(values))
            if state == JobState.CANCELLED:  # any other job can still be resumed
                session.execute(delete(ShardRow).filter_by(job_id=job, split="train"))
            if state in (JobState.CANCELLED, JobState.FINISHED):  # a Flower app is then never replayed
                replayed = ShardRow.split.in_(["message", "reply"])
                session.execute(delete(ShardRow).filter_by(job_id=job).where(replayed))

    def change(self, change: ChangeRow, columns: Mapping[str, Any]) -> None:
        """`columns` are the job's own."""
        with self._database.writing() as session:
            session.merge(change)
            session.execute(_brought_forward(change.job_id, change.round))
            session.execute(update(JobRow).filter_by(id=change.job_id).values(columns))

    def bring_changes_forward(self, job: str, first: int) -> None:
        """For when the round that they waited for has been given up."""
        with self._database.writing() as session:
            session.execute(_brought_forward(job, first))

    def changes(self, job: str) -> list[ChangeRow]:
        with self._database.reading() as session:
            return list(session.scalars(select(ChangeRow).filter_by(job_id=job).order_by(ChangeRow.place)))

    def delete(self, job: str) -> None:
        """One transaction, after which nothing names its blobs. Its assignments stay, as credit."""
        with self._database.writing() as session:
            for table in (ShardRow, CheckpointRow, LoggedUpdateRow, RoundRow, ChangeRow):
                session.execute(delete(table).filter_by(job_id=job))
            heavy = dict.fromkeys(("update_blob", "holdout_counts", "message", "answers"))
            session.execute(update(AssignmentRow).filter_by(job_id=job).values(heavy))
            emptied: dict[str, Any] = {
                **dict.fromkeys((*_OF_JOB, "sweep")),
                **dict.fromkeys(("reason", "code", "choices"), ""),
                **{column: {} for column in ("settings", "given", "sources")},
                **{column: [] for column in ("notices", "waiting_files")},
            }
            session.execute(update(JobRow).filter_by(id=job).values(state=JobState.DELETED, **emptied))

    def deleted(self) -> list[str]:
        with self._database.reading() as session:
            return list(session.scalars(select(JobRow.id).where(~EXISTS)))

    def all(self) -> list[JobRow]:
        with self._database.reading() as session:
            return list(session.scalars(select(JobRow).where(EXISTS).order_by(JobRow.created_at)))

    def find(self, reference: str) -> JobRow:
        """By name, where the newest wins, or by the start of an id."""
        newest = select(JobRow).where(EXISTS).order_by(JobRow.created_at.desc())
        with self._database.reading() as session:
            if job := session.scalar(newest.filter_by(id=reference)) or session.scalar(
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
        with self._database.reading() as session:
            named = (select(blob) for blob, *_ in _naming())
            return set(filter(None, session.scalars(union(select(SweepFileRow.blob), *named))))

    def blobs_by_job(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        with self._database.reading() as session:
            for blob, job, *_ in _naming():
                for digest, owner in session.execute(select(blob, job).where(blob.is_not(None))):
                    found[owner].add(digest)
        return found

    def uses(self, digests: Collection[str]) -> list[Use]:
        uses = []
        with self._database.reading() as session:
            jobs = {job.id: job for job in session.scalars(select(JobRow))}
            unlogged = select(CheckpointRow.job_id, func.max(CheckpointRow.version)).filter_by(logged=False)
            wholes = {row[0]: row[1] for row in session.execute(unlogged.group_by(CheckpointRow.job_id))}
            for blob, job, kind, number in _naming():
                rows = session.execute(select(blob, job, kind, number).where(blob.is_not(None)))
                uses += [
                    Use(row[0], jobs[row[1]], row[2], row[3], wholes.get(row[1], 0))
                    for row in rows
                    if row[0] in digests
                ]
        return uses


def _brought_forward(job: str, first: int) -> Update:
    return update(ChangeRow).filter_by(job_id=job).where(ChangeRow.round > first).values(round=first)


def _naming() -> list[tuple[Any, Any, Any, Any]]:
    """Wherever a blob is named: the columns for a `Use`."""
    of_round = ("master", "published", "strategy_state", "delta", "guide")
    waiting = select(AssignmentRow).filter_by(outcome=Outcome.RECEIVED).subquery().c
    return [
        (ShardRow.blob, ShardRow.job_id, ShardRow.split, null()),
        *((getattr(JobRow, kind), JobRow.id, literal(kind), null()) for kind in _OF_JOB),
        *(
            (getattr(CheckpointRow, kind), CheckpointRow.job_id, literal(kind), CheckpointRow.version)
            for kind in of_round
        ),
        (ChangeRow.recipe, ChangeRow.job_id, literal("recipe"), null()),
        (LoggedUpdateRow.blob, LoggedUpdateRow.job_id, literal("logged"), LoggedUpdateRow.version),
        (waiting.update_blob, waiting.job_id, literal("update"), waiting.round),
    ]
