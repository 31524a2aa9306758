"""The words for what a job, a device and an assignment are up to. They are stored, and shown."""

from collections.abc import Mapping
from enum import StrEnum


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"
    DELETED = "deleted"  # only its name remains, for the credit of those who trained it

    @property
    def active(self) -> bool:
        return self in (JobState.QUEUED, JobState.RUNNING)

    @property
    def ended(self) -> bool:
        return not self.active and self != JobState.PAUSED


class JobCode(StrEnum):
    """Stands beside a job's reason, for programs."""

    NONE = ""
    WAITING = "waiting"  # for devices that can take part
    APP_WAITING = "app_waiting"  # a Flower app wants more nodes than it has
    MID_ROUND = "mid_round"
    STOPPED_EARLY = "stopped_early"
    BUDGET_SPENT = "budget_spent"
    SCRIPT_FAILED = "script_failed"
    DIVERGED = "diverged"
    DAMAGED = "damaged"


class Admission(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    QUARANTINED = "quarantined"
    REVOKED = "revoked"
    LEFT = "left"


class Outcome(StrEnum):
    # Not final yet.
    WORKING = "working"
    RECEIVED = "received"
    # Final.
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    DIVERGED = "diverged"
    DECLINED = "declined"
    FAILED = "failed"
    LOST = "lost"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


def has_diverged(
    code: str, settings: Mapping[str, object], last_loss: float | None, last_metrics: object
) -> bool:
    """A model can also blow up with finite weights. Its last round then has metrics, and no test loss.

    A script need not give a loss.
    """
    return code == JobCode.DIVERGED or (
        last_metrics is not None and last_loss is None and "code" not in settings
    )
