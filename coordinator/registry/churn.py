"""How devices have come and gone, summed up in SQL. `end` is also when open connections count as ending."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import case, exists, func, select

from coordinator.registry.database import Database
from coordinator.registry.tables import AssignmentRow, ConnectionRow, DeviceRow
from coordinator.states import Admission

# A device that awaits approval is connected, and not of the fleet. Nor was one that was turned away.
_STRANGERS = select(DeviceRow.id).where(
    (DeviceRow.admission == Admission.PENDING)
    | ((DeviceRow.admission == Admission.REVOKED) & ~exists().where(AssignmentRow.device_id == DeviceRow.id))
)
_OF_MEMBER = ConnectionRow.device_id.not_in(_STRANGERS)


class Step(NamedTuple):
    start: float
    joins: int
    leaves: int
    online: int  # at its end


class Churn:
    def __init__(self, database: Database) -> None:
        self._database = database

    def first_connection(self) -> float | None:
        with self._database.reading() as session:
            return session.scalar(select(ConnectionRow.started_at).order_by(ConnectionRow.id).limit(1))

    def online(self) -> set[str]:
        approved = select(DeviceRow.id).filter_by(admission=Admission.APPROVED)
        with self._database.reading() as session:
            return set(session.scalars(approved.join(ConnectionRow).filter_by(ended_at=None)))

    def steps(self, start: float, end: float, number: int) -> list[Step]:
        width = (end - start) / number
        with self._database.reading() as session:

            def counts(moment: Any) -> list[int]:
                step = case((moment < start, -1), else_=func.floor((moment - start) / width)).label("step")
                found = session.execute(
                    select(step, func.count()).where(moment <= end, _OF_MEMBER).group_by("step")
                )
                tally = [0] * (number + 1)  # the first is for all that came before
                for place, events in found:
                    tally[min(int(place), number - 1) + 1] += events
                return tally

            joins, leaves = counts(ConnectionRow.started_at), counts(ConnectionRow.ended_at)
        online = list(itertools.accumulate(came - went for came, went in zip(joins, leaves, strict=True)))
        return [Step(start + (n - 1) * width, joins[n], leaves[n], online[n]) for n in range(1, number + 1)]

    def lengths(self, start: float, end: float, limits: Sequence[float]) -> list[int]:
        """How many connections lasted less than each limit, and then how many lasted longer."""
        ended = func.coalesce(ConnectionRow.ended_at, end)
        classes = [(ended - ConnectionRow.started_at < limit, place) for place, limit in enumerate(limits)]
        query = select(case(*classes, else_=len(limits)).label("class"), func.count()).where(ended >= start)
        with self._database.reading() as session:
            found = {row[0]: row[1] for row in session.execute(query.where(_OF_MEMBER).group_by("class"))}
        return [found.get(place, 0) for place in range(len(limits) + 1)]

    def spans(self, devices: Sequence[str], start: float, end: float) -> list[tuple[str, float, float]]:
        """When each was online. Gaps too short to draw are closed, so that a flapping device adds few."""
        ended = func.coalesce(ConnectionRow.ended_at, end)
        query = select(ConnectionRow.device_id, ConnectionRow.started_at, ended)
        query = query.where(ConnectionRow.device_id.in_(devices), ended >= start, _OF_MEMBER)
        spans: list[tuple[str, float, float]] = []
        with self._database.reading() as session:
            for device, came, went in session.execute(
                query.order_by(ConnectionRow.device_id, ConnectionRow.id)
            ):
                if spans and spans[-1][0] == device and came - spans[-1][2] < (end - start) / 1000:
                    came = spans.pop()[1]
                spans.append((device, max(came, start), max(came, went)))
        return spans
