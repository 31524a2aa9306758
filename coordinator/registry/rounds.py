"""Committed rounds, and the checkpoints behind them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import insert, select, update

from coordinator.cover import alike, best_of, is_scored
from coordinator.registry.database import Database
from coordinator.registry.retention import exportable_rounds, prune
from coordinator.registry.tables import AssignmentRow, CheckpointRow, JobRow, LoggedUpdateRow, RoundRow


class History(NamedTuple):
    rows: dict[int, CheckpointRow]
    log: defaultdict[int, list[LoggedUpdateRow]]


class Rounds:
    def __init__(self, database: Database) -> None:
        self._database = database

    def commit(
        self,
        round_: RoundRow,
        checkpoint: CheckpointRow,
        log: Sequence[LoggedUpdateRow],
        outcomes: list[dict[str, Any]],
        snapshot_size: int,
    ) -> None:
        """The one transaction that makes a round exist."""
        with self._database.writing() as session:
            if session.get(CheckpointRow, (checkpoint.job_id, checkpoint.version)):
                return
            session.merge(round_)
            session.merge(checkpoint)
            if log:
                columns = LoggedUpdateRow.__table__.columns.keys()
                session.execute(
                    insert(LoggedUpdateRow), [{c: getattr(row, c) for c in columns} for row in log]
                )
            session.execute(update(AssignmentRow), outcomes)
            session.execute(update(JobRow).filter_by(id=round_.job_id).values(committed=round_.number))
            prune(session, round_.job_id, snapshot_size)

    def score(self, job: str, number: int, scores: Mapping[str, Any]) -> None:
        """`scores` are columns."""
        with self._database.writing() as session:
            values = {**scores, "score_due": False}
            session.execute(update(RoundRow).filter_by(job_id=job, number=number).values(values))
            prune(session, job, math.inf)

    def add_blobs(self, job: str, version: int, blobs: Mapping[str, str]) -> None:
        """A version's master, or its whole state, which then takes the place of its log."""
        with self._database.writing() as session:
            values = {**blobs, **({"logged": False} if "published" in blobs else {})}
            session.execute(update(CheckpointRow).filter_by(job_id=job, version=version).values(values))
            prune(session, job, math.inf)

    def rehash(self, job: str, version: int, published_hash: str) -> None:
        with self._database.writing() as session:
            session.execute(
                update(CheckpointRow)
                .filter_by(job_id=job, version=version)
                .values(published_hash=published_hash)
            )

    def history(self, job: str) -> History:
        with self._database.reading() as session:
            # One statement, since PostgreSQL shows each its own moment.
            found = session.execute(
                select(CheckpointRow, LoggedUpdateRow)
                .where(CheckpointRow.job_id == job)
                .outerjoin(
                    LoggedUpdateRow,
                    (LoggedUpdateRow.job_id == job) & (LoggedUpdateRow.version == CheckpointRow.version),
                )
                .order_by(LoggedUpdateRow.place)
            )
            history = History({}, defaultdict(list))
            for row, logged in found:
                history.rows[row.version] = row
                history.log[row.version] += [logged] if logged else []
            return history

    def snapshots(self) -> list[CheckpointRow]:
        with self._database.reading() as session:
            return list(session.scalars(select(CheckpointRow).where(CheckpointRow.published.is_not(None))))

    def jobs_with_logs(self) -> list[str]:
        with self._database.reading() as session:
            return list(session.scalars(select(CheckpointRow.job_id).filter_by(logged=True).distinct()))

    def since(self, job: str, number: int) -> list[RoundRow]:
        query = select(RoundRow).where(RoundRow.job_id == job, RoundRow.number >= number)
        with self._database.reading() as session:
            return list(session.scalars(query.order_by(RoundRow.number)))

    def unscored(self) -> list[RoundRow]:
        with self._database.reading() as session:
            return list(session.scalars(select(RoundRow).filter_by(score_due=True).order_by(RoundRow.number)))

    def best(self, job: str) -> RoundRow | None:
        with self._database.reading() as session:
            number = best_of(exportable_rounds(session, job))
            return None if number is None else session.get(RoundRow, (job, number))

    def since_best(self, job: str) -> tuple[int, int]:
        """The best round, and how many scores of its cover have come after it, if the latest is one."""
        if not (best := self.best(job)):
            return 0, 0
        later = [alike(row, best) for row in self.since(job, best.number + 1) if is_scored(row)]
        return best.number, sum(later) if later and later[-1] else 0

    def checkpoints(self, job: str) -> dict[int, CheckpointRow]:
        with self._database.reading() as session:
            return {row.version: row for row in session.scalars(select(CheckpointRow).filter_by(job_id=job))}

    def checkpoint(self, job: str, version: int) -> CheckpointRow | None:
        with self._database.reading() as session:
            return session.get(CheckpointRow, (job, version))
