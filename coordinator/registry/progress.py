"""A job's history, summed up in SQL so that its length does not matter to the reader."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import case, func, select

from coordinator.registry.database import Database
from coordinator.registry.tables import AssignmentRow, DeviceRow, JobRow, RoundRow
from coordinator.states import Outcome

_HELD_UP = 3  # times the median round


class Point(NamedTuple):
    """Some rounds in a row: their mean scores, and the totals up to the last of them."""

    round: int
    seconds: float
    bytes: int
    train_loss: float | None
    test_loss: float | None
    test_accuracy: float | None
    merit: float | None


class Traffic(NamedTuple):
    """Of all assignments, also those that came to nothing."""

    up: int
    down: int
    data: int

    @property
    def total(self) -> int:
        return self.up + self.down + self.data


class Spread(NamedTuple):
    """Over the devices of one round."""

    round: int
    lowest_loss: float
    highest_loss: float
    lowest_accuracy: float | None
    highest_accuracy: float | None


class Progress:
    def __init__(self, database: Database) -> None:
        self._database = database

    def curve(self, job: JobRow, points: int = 300) -> list[Point]:
        stretch = (RoundRow.number - 1) // max(1, math.ceil(job.committed / points))
        query = select(
            func.max(RoundRow.number).label("last"),
            func.min(RoundRow.committed_at - RoundRow.seconds),
            func.max(RoundRow.committed_at),
            func.sum(RoundRow.bytes_up + RoundRow.bytes_down + RoundRow.bytes_data),
            *map(func.avg, (RoundRow.train_loss, RoundRow.test_loss, RoundRow.test_accuracy, RoundRow.merit)),
        ).where(RoundRow.job_id == job.id, RoundRow.number <= job.committed)
        with self._database.reading() as session:
            rows = session.execute(query.group_by(stretch).order_by("last")).all()
        curve, moved = [], 0
        for number, _, ended, size, *scores in rows:
            moved += int(size)
            curve.append(Point(number, ended - rows[0][1], moved, *scores))
        return curve

    def traffic(self, job: str) -> Traffic:
        sums = map(func.sum, (AssignmentRow.bytes_up, AssignmentRow.bytes_down, AssignmentRow.bytes_data))
        with self._database.reading() as session:
            totals = session.execute(select(*sums).where(AssignmentRow.job_id == job)).one()
        return Traffic(*(int(total or 0) for total in totals))

    def compression(self, job: str) -> float | None:
        """How many times smaller than float32 the rounds' models and updates were."""
        sums = func.sum(RoundRow.bytes_uncompressed), func.sum(RoundRow.bytes_up + RoundRow.bytes_down)
        with self._database.reading() as session:
            plain, moved = session.execute(select(*sums).where(RoundRow.job_id == job)).one()
        return int(plain) / int(moved) if moved else None

    def held_up(self, job: JobRow, limit: int) -> list[RoundRow]:
        """The rounds that took far longer than most, the slowest first."""
        rounds = select(RoundRow).where(RoundRow.job_id == job.id, RoundRow.number <= job.committed)
        middle = rounds.order_by(RoundRow.seconds).offset(max(0, job.committed - 1) // 2).limit(1)
        with self._database.reading() as session:
            if not (median := session.scalar(middle)):
                return []
            slow = rounds.where(RoundRow.seconds > max(_HELD_UP * median.seconds, median.seconds + 1))
            return list(session.scalars(slow.order_by(RoundRow.seconds.desc()).limit(limit)))

    def last_scored(self, job: str, latest: int, limit: int) -> list[RoundRow]:
        """Up to the round `latest`, the newest first."""
        scored = RoundRow.test_loss.is_not(None) | RoundRow.merit.is_not(None)
        query = select(RoundRow).where(RoundRow.job_id == job, RoundRow.number <= latest, scored)
        with self._database.reading() as session:
            return list(session.scalars(query.order_by(RoundRow.number.desc()).limit(limit)))

    def spread(self, job: str, rounds: Sequence[int]) -> list[Spread]:
        """The accuracy is on each device's held-out data, of the model that the round started from."""
        loss = AssignmentRow.train_loss
        accuracy = case((AssignmentRow.holdout_samples > 0, AssignmentRow.holdout_accuracy))
        query = (
            select(
                AssignmentRow.round, func.min(loss), func.max(loss), func.min(accuracy), func.max(accuracy)
            )
            .where(AssignmentRow.job_id == job, AssignmentRow.round.in_(rounds), ~AssignmentRow.evaluate_only)
            # Not by the index of outcomes, which would go through all that were ever accepted.
            .where(AssignmentRow.outcome.concat("") == Outcome.ACCEPTED)
        )
        with self._database.reading() as session:
            return [Spread(*row) for row in session.execute(query.group_by(AssignmentRow.round))]

    def timeline(self, job: str, number: int) -> list[tuple[AssignmentRow, str]]:
        """A round's assignments, each with its device's name."""
        query = select(AssignmentRow, DeviceRow.name).join(DeviceRow)
        query = query.where(AssignmentRow.job_id == job, AssignmentRow.round == number)
        with self._database.reading() as session:
            return [(row, name) for row, name in session.execute(query.order_by(AssignmentRow.id))]

    def of_device(
        self, device: str, limit: int, outcomes: Sequence[Outcome] = ()
    ) -> list[tuple[AssignmentRow, str]]:
        """Its newest assignments, each with its job's name."""
        query = select(AssignmentRow, JobRow.name).join(JobRow).where(AssignmentRow.device_id == device)
        query = query.where(AssignmentRow.outcome.in_(outcomes)) if outcomes else query
        with self._database.reading() as session:
            return [
                (row, name)
                for row, name in session.execute(query.order_by(AssignmentRow.id.desc()).limit(limit))
            ]
