"""Which of a job's checkpoints are kept, and what it takes to make each of them again."""

from collections.abc import Mapping, Sequence

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from coordinator.cover import best_of
from coordinator.registry.tables import AssignmentRow, CheckpointRow, LoggedUpdateRow, RoundRow
from coordinator.states import Outcome

KEPT_MASTERS = 5
_KEPT_DELTAS = 200

Rows = Mapping[int, CheckpointRow]


def whole_before(rows: Rows, version: int) -> int:
    """The version from which a replay reaches this one."""
    while rows[version].logged:
        version -= 1
    return version


def snapshot_before(rows: Rows, version: int) -> int | None:
    """The version from whose published model the deltas reach this one."""
    while (row := rows.get(version)) and not row.published and row.delta:
        version -= 1
    return version if row and row.published else None


def exportable_rounds(session: Session, job: str) -> Sequence[RoundRow]:
    versions = select(CheckpointRow.version).filter_by(job_id=job, exportable=True)
    return session.scalars(
        select(RoundRow).where(RoundRow.job_id == job, RoundRow.number.in_(versions))
    ).all()


def prune(session: Session, job: str, snapshot_size: float) -> None:
    rows = {row.version: row for row in session.scalars(select(CheckpointRow).filter_by(job_id=job))}
    if not rows:  # the job has just been deleted
        return
    latest = max(rows)
    wanted, in_training = _wanted(session, job, latest)
    replayed = [v for v, row in rows.items() if v in wanted and row.exportable and not row.master]
    wholes = {whole_before(rows, version): version for version in sorted([*replayed, latest])}
    logs = {v for whole, last in wholes.items() for v in range(whole + 1, last + 1)}
    starts = {v: snapshot_before(rows, v) for v in (latest, *in_training)}
    deltas = {v for last, start in starts.items() if start is not None for v in range(start + 1, last + 1)}
    chain = 0
    for version, row in sorted(rows.items(), reverse=True):
        if row.exportable and version not in wanted:
            row.exportable = False
            session.execute(update(RoundRow).filter_by(job_id=job, number=version).values(details=None))
        if version not in wholes:
            row.strategy_state, row.master = None, row.master if row.exportable else None
        if version not in starts.values():
            row.published = None
        row.logged, row.guide = version in logs, row.guide if version == latest else None
        chain += row.delta_size
        if (
            version not in deltas
            and version != latest
            and (chain > snapshot_size or version <= latest - _KEPT_DELTAS)
        ):
            row.delta = None  # a snapshot serves better
        # The row before a delta has the hash of the model that it applies to.
        before_delta = version + 1 in rows and rows[version + 1].delta
        if not (row.master or row.published or row.delta or row.logged or before_delta):
            session.delete(row)
    session.execute(delete(LoggedUpdateRow).filter_by(job_id=job).where(LoggedUpdateRow.version.not_in(logs)))


def _wanted(session: Session, job: str, latest: int) -> tuple[set[int | None], set[int]]:
    """The versions that must stay exportable, and those that devices are training from."""
    under_way = select(AssignmentRow.round - 1, AssignmentRow.outcome).where(
        AssignmentRow.job_id == job, AssignmentRow.outcome.in_([Outcome.WORKING, Outcome.RECEIVED])
    )
    bases = session.execute(under_way.distinct()).all()
    # A late update brings its device's score of the model that it started from, which can change the best.
    kept, unsettled = exportable_rounds(session, job), {version for version, _ in bases}
    unsettled &= {row.number for row in kept if row.scored_devices or row.test_loss is None}
    wanted = {best_of(kept), best_of(row for row in kept if row.number not in unsettled), *unsettled}
    wanted.update(row.number for row in kept if row.score_due)
    wanted.update(range(latest - KEPT_MASTERS + 1, latest + 1))
    return wanted, {version for version, outcome in bases if outcome == Outcome.WORKING}
