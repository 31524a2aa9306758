"""When a round closes."""

import math
from dataclasses import dataclass

from coordinator.rounds.fleet import Fleet
from coordinator.rounds.state import Assignment, Job, Round
from potluck.units import format_duration

DEFAULT_QUORUM = 0.8
FIRST_DEADLINE = 3600.0  # until a round has shown how long one takes
_SHORTEST_DEADLINE, _SCRIPT_START = 60.0, 120.0
_GRACE_SHARE, _SHORTEST_GRACE, _SHORTEST_UPLOAD = 0.2, 1.0, 2.0
_STEP_SILENCE, _MASKED_A_SECOND = 15.0, 50e6  # a slow device draws masks at that rate


@dataclass(frozen=True)
class Verdict:
    close: bool = False
    # Too few updates are in sight, so workers that are free should be asked too.
    recruit: bool = False
    hurry: bool = False
    wake: float = math.inf
    reason: str = ""


def time_allowed(job: Job) -> float:
    if job.rules.round.deadline:
        return job.rules.round.deadline
    return max(_SHORTEST_DEADLINE, 4 * max(job.durations)) if job.durations else FIRST_DEADLINE


def quorum_reached(job: Job, current: Round, fleet: Fleet) -> bool:
    # Closing early would favour whoever answers first, which is not what a robust strategy is for.
    share, size = job.rules.round.quorum or (1.0 if job.rules.equal_work else None), len(current.cohort)
    # The default rounds down, so that a small cohort is not held by its one slow device.
    needed = math.ceil(share * size - 1e-9) if share else max(1, math.floor(DEFAULT_QUORUM * size))
    gone = sum(number not in job.assignments for number in current.cohort)
    in_hand = fleet.in_hand(job)
    done = sum(assignment.id in current.cohort for assignment in in_hand)
    return done >= max(1, needed - gone) and len(in_hand) >= job.rules.min_updates


def judge_sync(job: Job, current: Round, fleet: Fleet, now: float) -> Verdict:
    in_hand = fleet.in_hand(job)
    done = sum(assignment.id in current.cohort for assignment in in_hand)
    # A closed connection is not waited for. If the device returns with its work, that counts late.
    awaited = [a for a in job.working if a.id in current.cohort and fleet.awaits(a.worker.device)]
    awaited += [a for a in job.received if a.worker.device in fleet.expected and job.is_only_ready(a)]
    enough = len(in_hand) >= (job.rules.fewest_scorers if job.at_target else job.rules.min_updates)

    hurry_at, close_at = current.deadline - 0.2 * (current.deadline - current.started), current.deadline
    if current.quorum_at is not None:
        grace = max(_SHORTEST_GRACE, _GRACE_SHARE * (current.quorum_at - current.started))
        hurry_at = min(hurry_at, current.quorum_at + grace)
        close_at = min(close_at, current.quorum_at + grace + max(_SHORTEST_UPLOAD, grace))

    # A script may take a minute to start, and a short job would be over before some had taken part.
    starting = (a for a in awaited if job.rules.own_code and job.record(a.worker).loss is None)
    close_at = min(current.deadline, max([close_at, *(a.issued + _SCRIPT_START for a in starting)]))

    # A volunteer's limit on traffic is allowed for, if that at most doubles the round or adds a minute.
    bearable = max(_SHORTEST_DEADLINE, close_at - current.started)
    allowance = max((a.slowed for a in awaited if a.slowed <= bearable), default=0.0)
    hurry_at, close_at = hurry_at + allowance, close_at + allowance

    full = not job.at_target and done >= (job.rules.round.max_devices or math.inf)
    if enough and (not awaited or now >= close_at or full):
        return Verdict(close=True)
    if now >= close_at:
        clock = "; the deadline has passed"
    elif current.quorum_at is not None or job.rules.round.deadline:
        clock = f"; closes within {format_duration(close_at - (current.quorum_at or current.started))}"
        clock += " of the quorum" if current.quorum_at is not None else " of its start"
    else:
        clock = ""
    short = len(in_hand) + len(awaited) < job.rules.min_updates
    return Verdict(
        recruit=not enough and (short or now >= close_at),
        hurry=now >= hurry_at,
        wake=min((time for time in (hurry_at, close_at) if time > now), default=math.inf),
        reason=f"updates in: {done} of {len(current.cohort)}; waiting for {_names(fleet, awaited)}{clock}",
    )


def judge_async(job: Job, current: Round, fleet: Fleet, now: float) -> Verdict:
    """Buffered asynchronous aggregation (FedBuff; Nguyen et al., 2022)."""
    awaited = [a for a in job.working if fleet.awaits(a.worker.device)]
    received = len(job.received)
    size = job.rules.round.buffer or min(10, math.ceil((received + len(awaited)) / 2))
    if received and (received >= size or not awaited or now >= current.deadline):
        return Verdict(close=True)
    return Verdict(
        recruit=True,
        wake=current.deadline if current.deadline > now else math.inf,
        reason=f"updates in: {received} of {size}; waiting for {_names(fleet, awaited)}",
    )


def step_closes_at(started: float, heard_at: float, majority_at: float | None, masked_bytes: int) -> float:
    """Of a secure sum. It waits while bytes keep coming, but for a minority only as for a slow link."""
    silent = heard_at + _STEP_SILENCE + masked_bytes / _MASKED_A_SECOND
    if majority_at is None:
        return min(silent, started + FIRST_DEADLINE)
    return min(silent, majority_at + max(_SHORTEST_DEADLINE, majority_at - started))


def _names(fleet: Fleet, awaited: list[Assignment]) -> str:
    names = [fleet.name(assignment.worker) for assignment in awaited[:3]]
    return ", ".join(names) + (f" and {len(awaited) - 3} more" if len(awaited) > 3 else "") or "a device"
