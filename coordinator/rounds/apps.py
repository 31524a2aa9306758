"""The steps of a Flower app. It says who gets what; this delivers it, and sees that each message ends."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from coordinator.rounds import events
from coordinator.rounds.actions import Enqueue, Send, Summarise
from coordinator.rounds.fleet import Fleet
from coordinator.rounds.ledger import Ledger
from coordinator.rounds.state import Assignment, Job, Worker
from coordinator.states import JobCode, JobState, Outcome
from potluck.units import count, format_duration

ADVICE = "`edge-agent logs` there shows what it has printed, and `coordinator demo` runs it here."
_RECONNECT_SECONDS, _LONGEST_START = 1.0, 1800.0
_FRUITLESS_ROUNDS = 2


def nodes(job: Job, fleet: Fleet) -> list[str] | None:
    """None while the app must wait: a list that lacked those who are reconnecting would change its result."""
    usable = [w.device for w in fleet.workers(job) if not fleet.obstacle(job, w, math.inf)]
    short = job.state == JobState.QUEUED and len(usable) < job.rules.min_devices
    return None if fleet.expected or short or not job.state.active else usable


def clock_start(job: Job, awaited: Iterable[Assignment], since: float) -> float:
    """An app's time limits allow for neither a pause nor the installing of its requirements."""
    return max(since, job.excused, *(a.excused for a in awaited)) if job.state.active else math.inf


def on_event(ledger: Ledger, job: Job, event: events.AppEvent, ids: Iterator[int], now: float) -> None:
    match event:
        case events.MessagesSent():
            _summarise(ledger, job, min(message.round for _, message in event.messages) - 1)
            if job.committed >= _FRUITLESS_ROUNDS and _fail_if_fruitless(ledger, job):
                return
            made = tuple(
                Assignment(next(ids), job.id, m.round, Worker(device, 0), now, (), m.category == "evaluate")
                for device, m in event.messages
            )
            for assignment, (_, message) in zip(made, event.messages, strict=True):
                assignment.message, assignment.queued = message, True
                job.assignments[assignment.id] = assignment
            job.wants_nodes = False
            if job.state == JobState.QUEUED:
                ledger.move(job, JobState.RUNNING)
            ledger.actions.append(Enqueue(job.id, made))
        case events.AppStarting() if starting := job.assignments.get(event.assignment):
            starting.excused = min(now, starting.issued + _LONGEST_START)
        case events.AppPolled():
            job.wants_nodes = event.in_vain
        case events.AppEnded() if not _fail_if_fruitless(ledger, job):
            if event.failure:
                ledger.move(job, JobState.FAILED, event.failure, JobCode.SCRIPT_FAILED)
                return
            _summarise(ledger, job, event.rounds)
            job.rounds = job.target = max(1, job.committed)
            ledger.move(job, JobState.FINISHED, f"the app has ended, after {count(job.committed, 'round')}")


def advance(ledger: Ledger, job: Job, now: float) -> float:
    """Gives the time at which it must look again."""
    for assignment in job.received:
        assert assignment.message
        job.answered |= assignment.message.is_work
        ledger.settle(assignment, Outcome.ACCEPTED, "")
    if not job.state.active:
        return math.inf
    # A device has one at a time, since each may change its state and its residual.
    wake, busy = math.inf, set[Worker]()
    for assignment in sorted(job.working, key=lambda one: one.queued):
        assert assignment.message
        worker, ttl = assignment.worker, assignment.message.ttl
        gone = not ledger.fleet.awaits(worker.device)
        assignment.lost_at = min(assignment.lost_at, now + _RECONNECT_SECONDS) if gone else math.inf
        expiry = clock_start(job, [assignment], assignment.issued) + ttl
        if now >= assignment.lost_at:
            ledger.settle(assignment, Outcome.LOST, "the device has gone")
        elif now >= expiry:
            ledger.settle(assignment, Outcome.EXPIRED, f"its time to live, {format_duration(ttl)}, is over")
        elif assignment.queued and worker not in busy and worker.device in ledger.fleet.devices:
            if obstacle := ledger.fleet.obstacle(job, worker, math.inf):
                ledger.settle(assignment, Outcome.CANCELLED, f"the device is {obstacle}")
            else:
                assignment.queued = False
                ledger.actions.append(Send(assignment))
        if assignment.id in job.assignments:
            wake = min(wake, expiry, assignment.lost_at)
            busy.add(worker)
    _explain(job, ledger.fleet)
    return wake


def _explain(job: Job, fleet: Fleet) -> None:
    stage = f"round {job.committed + 1}"
    if awaited := job.working:
        others = f" and {len(awaited) - 1} more" * (len(awaited) > 1)
        job.explain(f"{stage}: waiting for {fleet.name(awaited[0].worker)}{others}", JobCode.MID_ROUND)
        return
    if fleet.expected:
        away = count(len(fleet.expected), "device")
        job.explain(f"waiting for {away} to reconnect after a restart", JobCode.WAITING)
        return
    obstacles = Counter(fleet.obstacle(job, worker, math.inf) or "" for worker in fleet.workers(job))
    usable = obstacles.pop("", 0)
    if job.state == JobState.QUEUED and usable < job.rules.min_devices:
        job.explain(fleet.shortage(job, job.rules.min_devices - usable, usable, obstacles), JobCode.WAITING)
    elif job.wants_nodes:
        job.explain(f"the app is waiting for more than its {count(usable, 'device')}", JobCode.APP_WAITING)
    else:
        job.explain(f"{stage}: the ServerApp is at work", JobCode.MID_ROUND)


def _summarise(ledger: Ledger, job: Job, last: int) -> None:
    while job.committed < last:
        job.committed += 1
        job.rounds = job.target = max(job.rounds, job.committed + 1)
        ledger.actions.append(Summarise(job.id, job.committed, job.rounds))


def _fail_if_fruitless(ledger: Ledger, job: Job) -> bool:
    """Flower's strategies go on through errors, and would save the untrained model as their result."""
    if fruitless := bool(job.fault and not job.answered):
        reason = f"no device has done the app's work. {job.fault}. {ADVICE}"
        ledger.move(job, JobState.FAILED, reason, JobCode.SCRIPT_FAILED)
    return fruitless
