"""Whose data a score was taken on. Only scores of like cover are compared, of rounds and of jobs."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from coordinator.states import JobState
from potluck.job.flower_app import is_app
from potluck.units import count

# So many devices are a fair sample of a fleet, whichever they are.
CROWD = 20
_SAMPLES_BAND = 1.1
# Fleets lose devices for good. A cover with over this share of the widest takes over after so many scores.
_MOST_OF, _LASTING = 2 / 3, 3


class Scored(Protocol):
    number: int
    test_loss: float | None
    merit: float | None
    scored_devices: int | None
    scored_samples: int | None
    scored_by: list[str] | None


def breadth(devices: int | None) -> int:
    """0 for the coordinator's own test set."""
    return min(devices or 0, CROWD)


def devices_score(settings: Mapping[str, Any]) -> bool:
    """Then a round's score comes with the next round."""
    if "code" in settings:
        return not is_app(settings)
    return "holdout" in settings["evaluate"] and "local" in settings["data"]


def is_scored(row: Scored) -> bool:
    return row.test_loss is not None or row.merit is not None


def alike(one: Scored, other: Scored) -> bool:
    if breadth(one.scored_devices) != breadth(other.scored_devices):
        return False
    if not 0 < breadth(one.scored_devices) < CROWD:
        return True
    fewer, more = sorted((one.scored_samples or 0, other.scored_samples or 0))
    return one.scored_by == other.scored_by and more <= _SAMPLES_BAND * fewer


def best_of(rounds: Iterable[Scored]) -> int | None:
    """Among those of the widest cover, or of a later one that has taken over."""
    scored = [row for row in rounds if is_scored(row)]
    if not scored:
        return None
    widest = max(scored, key=lambda row: (breadth(row.scored_devices), row.number))
    for row in sorted(scored, key=lambda row: -row.number):
        lasting = sum(alike(row, other) for other in scored) >= _LASTING
        if row is widest or (
            lasting and breadth(row.scored_devices) > _MOST_OF * breadth(widest.scored_devices)
        ):
            break
    return min(
        (other for other in scored if alike(other, row)),
        key=lambda one: (*_demerit(one.merit, one.test_loss), one.number),
    ).number


def standing(
    state: str, devices: int | None, merit: float | None, test_loss: float | None, train_loss: float | None
) -> tuple[float, ...]:
    """Of a job, by its best round. The best comes first, and a score by fewer devices may be too easy."""
    dropped_out = state in ("refused", "diverged", JobState.FAILED, JobState.CANCELLED, JobState.DELETED)
    return dropped_out, -breadth(devices), *_demerit(merit, test_loss, train_loss)


def _demerit(merit: float | None, *losses: float | None) -> list[float]:
    return [math.inf if value is None else value for value in (merit and -merit, *losses)]


def cover_text(devices: int | None, samples: int | None) -> str:
    """Empty for the coordinator's own test set, which is the same in every round."""
    return f"scored by {count(devices, 'device')} on {count(samples or 0, 'sample')}" if devices else ""
