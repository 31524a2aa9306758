"""Devices and their connections."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from coordinator.registry.database import Database
from coordinator.registry.invites import InviteRefusedError, redeem
from coordinator.registry.tables import AssignmentRow, ConnectionRow, DeviceRow, JobRow
from coordinator.states import Admission, JobCode, Outcome
from potluck.errors import PotluckError

MAX_PENDING = 100
PENDING_SECONDS = 3600.0  # how long a device that was never approved is remembered once it is gone
STOPPED = "the coordinator stopped"
_NEUTRAL = (Outcome.WORKING, Outcome.RECEIVED, Outcome.CANCELLED, Outcome.DECLINED)
_CRASHED = "the coordinator crashed"


class TooManyPendingError(PotluckError):
    pass


@dataclass
class History:
    connections: int = 0
    online_seconds: float = 0.0
    longest_connection: float = 0.0
    # Assignments that ended for a reason that lies with the device, and those that it completed.
    assignments: int = 0
    accepted: int = 0  # updates
    scored: int = 0  # passes that trained nothing: they scored a model, or sent a script's first
    rejected: int = 0
    samples: int = 0
    train_seconds: float = 0.0

    @property
    def completed(self) -> int:
        return self.accepted + self.scored

    @property
    def completion_rate(self) -> float | None:
        return self.completed / self.assignments if self.assignments else None

    @property
    def samples_per_second(self) -> float | None:
        return self.samples / self.train_seconds if self.samples and self.train_seconds else None


class Devices:
    def __init__(self, database: Database) -> None:
        self._database = database

    def starting_with(self, start: str, limit: int) -> list[DeviceRow]:
        """By their ids."""
        query = select(DeviceRow).where(DeviceRow.id.startswith(start, autoescape=True))
        with self._database.reading() as session:
            return list(session.scalars(query.order_by(DeviceRow.created_at).limit(limit)))

    def all(self) -> list[DeviceRow]:
        with self._database.reading() as session:
            return list(session.scalars(select(DeviceRow).order_by(DeviceRow.created_at)))

    def among(self, ids: Collection[str]) -> list[DeviceRow]:
        with self._database.reading() as session:
            return list(session.scalars(select(DeviceRow).where(DeviceRow.id.in_(ids))))

    def connect(
        self, arrivals: Sequence[tuple[DeviceRow, bytes]], auto_approve: bool
    ) -> list[tuple[DeviceRow, int] | PotluckError]:
        """Each is a different device, with its invite. It gets the id of its connection, or why it has none.

        One transaction takes them all, since a fleet returns all at once after a restart.
        """
        results: list[tuple[DeviceRow, ConnectionRow] | PotluckError] = []
        with self._database.writing() as session:
            ids = [seen.id for seen, _ in arrivals]
            known = {row.id: row for row in session.scalars(select(DeviceRow).where(DeviceRow.id.in_(ids)))}
            for seen, invite in arrivals:
                try:
                    device = _enrol(session, seen, known.get(seen.id), invite, auto_approve)
                    results.append((device, ConnectionRow(device_id=device.id)))
                except (InviteRefusedError, TooManyPendingError) as error:
                    results.append(error)
            session.flush()
            session.add_all(result[1] for result in results if isinstance(result, tuple))
        return [(result[0], result[1].id) if isinstance(result, tuple) else result for result in results]

    def disconnect(self, endings: Sequence[tuple[int, str, float]]) -> None:
        """Each is a connection's id, the reason and the time."""
        by_id = {connection: (reason, at) for connection, reason, at in endings}
        rows = select(ConnectionRow, DeviceRow).join(DeviceRow).where(ConnectionRow.id.in_(by_id))
        with self._database.writing() as session:
            for row, device in session.execute(rows).all():
                row.end_reason, at = by_id[row.id]
                row.ended_at, device.last_seen = at, max(device.last_seen, at)

    def admit(self, device: str, admission: Admission, reason: str = "") -> None:
        change = update(DeviceRow).filter_by(id=device).values(admission=admission, reason=reason)
        if admission == Admission.QUARANTINED:  # must not undo a revocation
            change = change.filter_by(admission=Admission.APPROVED)
        with self._database.writing() as session:
            session.execute(change)

    def touch(self, temperatures: dict[str, float | None]) -> None:
        """Notes who is online, and forgets strangers that went away."""
        now = time.time()
        with self._database.writing() as session:
            if temperatures:
                seen = [{"id": id_, "last_seen": now, "temperature": t} for id_, t in temperatures.items()]
                session.execute(update(DeviceRow), seen)
            gone = (DeviceRow.admission == Admission.PENDING) & (DeviceRow.last_seen < now - PENDING_SECONDS)
            session.execute(delete(DeviceRow).where(gone))

    def recover(self) -> frozenset[str]:
        """Ends the connections that a crash left open. Returns the devices that should come back soon."""
        with self._database.writing() as session:
            left_open = (
                select(ConnectionRow, DeviceRow.last_seen)
                .join(DeviceRow)
                .where(ConnectionRow.ended_at.is_(None))
            )
            for connection, last_seen in session.execute(left_open).all():
                connection.ended_at, connection.end_reason = max(last_seen, connection.started_at), _CRASHED
            latest = select(func.max(ConnectionRow.id)).group_by(ConnectionRow.device_id)
            # However long ago that was. Those cut off by an earlier stop have had their chance.
            last_run = session.scalar(select(func.max(ConnectionRow.ended_at))) or 0
            cut_off = (
                select(ConnectionRow.device_id)
                .join(DeviceRow)
                .where(ConnectionRow.id.in_(latest), ConnectionRow.end_reason.in_([STOPPED, _CRASHED]))
                .where(DeviceRow.admission == Admission.APPROVED, ConnectionRow.ended_at > last_run - 60)
            )
            return frozenset(session.scalars(cut_off))

    def connections(self, device: str, limit: int) -> list[ConnectionRow]:
        with self._database.reading() as session:
            newest = select(ConnectionRow).filter_by(device_id=device).order_by(ConnectionRow.id.desc())
            return list(session.scalars(newest.limit(limit)))

    def histories(
        self, now: float | None = None, job: str | None = None, device: str | None = None
    ) -> dict[str, History]:
        """`now` is when open connections count as ending. `job` narrows the work, not the time online."""
        length = func.coalesce(ConnectionRow.ended_at, now or time.time()) - ConnectionRow.started_at
        online = select(ConnectionRow.device_id, func.count(), func.sum(length), func.max(length))
        keys = AssignmentRow.device_id, AssignmentRow.outcome, AssignmentRow.evaluate_only
        work = select(
            *keys, func.count(), func.sum(AssignmentRow.trained), func.sum(AssignmentRow.train_seconds)
        )
        # That a job has diverged on every device is its settings' fault.
        doomed = AssignmentRow.job_id.in_(select(JobRow.id).filter_by(code=JobCode.DIVERGED))
        work = work.where(~((AssignmentRow.outcome == Outcome.DIVERGED) & doomed))
        if job:  # not by the index of jobs, which would fetch each row
            work = work.where(AssignmentRow.job_id.concat("") == job)
        if device:
            online, work = online.filter_by(device_id=device), work.filter_by(device_id=device)
        with self._database.reading() as session:
            found = {
                row[0]: History(*row[1:]) for row in session.execute(online.group_by(ConnectionRow.device_id))
            }
            for id_, outcome, scoring, number, samples, seconds in session.execute(work.group_by(*keys)):
                history = found.setdefault(id_, History())
                history.assignments += number * (outcome not in _NEUTRAL)
                history.rejected += number * (outcome in (Outcome.REJECTED, Outcome.DIVERGED))
                if outcome == Outcome.ACCEPTED and scoring:
                    history.scored = number
                elif outcome == Outcome.ACCEPTED:
                    history.accepted, history.samples, history.train_seconds = number, int(samples), seconds
        return found

    def admissions(self) -> dict[str, int]:
        query = select(DeviceRow.admission, func.count()).group_by(DeviceRow.admission)
        with self._database.reading() as session:
            return {row[0]: row[1] for row in session.execute(query)}


def _enrol(
    session: Session, seen: DeviceRow, known: DeviceRow | None, invite: bytes, auto_approve: bool
) -> DeviceRow:
    admission = known.admission if known else Admission.PENDING
    if admission == Admission.PENDING and (invite or auto_approve):
        if not auto_approve:
            redeem(session, invite)
        admission = Admission.APPROVED
    if not known and admission == Admission.PENDING:
        pending = select(func.count()).where(DeviceRow.admission == Admission.PENDING)
        if session.scalars(pending).one() >= MAX_PENDING:
            raise TooManyPendingError(f"{MAX_PENDING} devices already await approval. Ask for an invite.")
    device = known or seen
    device.name, device.hardware, device.offers = seen.name, seen.hardware, seen.offers
    device.ephemeral = bool(seen.ephemeral)
    device.admission, device.last_seen = admission, time.time()
    session.add(device)
    return device
