"""The scheduler: an event and the time go in, and actions come out. It does no I/O."""

import itertools

from coordinator.rounds import apps, closing, events
from coordinator.rounds.actions import Action, Commit, Keep, SaveChange, Send
from coordinator.rounds.fleet import RECOVERY_SECONDS
from coordinator.rounds.ledger import Ledger
from coordinator.rounds.planner import Planner
from coordinator.rounds.state import Assignment, Job, Round, Worker
from coordinator.rounds.view import View
from coordinator.states import JobCode, JobState, Outcome

_LONGEST_RETRY = 300.0
_MOST_ABSURD, _MOST_GIVEN_UP = 3, 6


class Scheduler:
    def __init__(self, first_assignment: int = 1) -> None:
        self._ledger = Ledger()
        self._ids = itertools.count(first_assignment)
        self._planner = Planner(self._ledger, self._ids)
        self.fleet, self.jobs, self.find = self._ledger.fleet, self._ledger.jobs, self._ledger.find
        self.view = View(self._ledger)

    @property
    def wake(self) -> float:
        """When the next `Tick` is due."""
        return self._planner.wake

    def handle(self, event: events.Event, now: float) -> list[Action]:
        """An event about a job or an assignment that has ended changes nothing."""
        if isinstance(event, events.DeviceEvent):
            self._on_device(event, now)
        elif isinstance(event, events.JobAdded):
            self._add(event.job, now)
        elif isinstance(event, events.JobEvent):
            if event.job in self.jobs:
                self._on_job(self.jobs[event.job], event, now)
        elif isinstance(event, events.AppEvent):
            if event.job in self.jobs:
                apps.on_event(self._ledger, self.jobs[event.job], event, self._ids, now)
        elif not isinstance(event, events.Tick) and (assignment := self.find(event.assignment)):
            withdrawn = isinstance(event, events.AssignmentFailed)
            if assignment.received and not (
                withdrawn and self.jobs[assignment.job].is_only_ready(assignment)
            ):
                pass  # a repeated upload, or a failure that came after the update
            elif isinstance(event, events.UpdateArrived):
                self._receive(assignment, event, now)
            elif isinstance(event, events.AssignmentSlowed):
                assignment.slowed = event.seconds
            else:
                self._fail(assignment, event.outcome, event.reason, now)
                (job := self.jobs[assignment.job]).record(assignment.worker).blames_job = event.blames_job
                job.record(assignment.worker).spent = event.spent
                if event.outcome != Outcome.CANCELLED and assignment.message and not assignment.evaluate_only:
                    job.fault = f"On {self.fleet.name(assignment.worker)}, {event.reason}"
        self._planner.plan(now)
        actions, self._ledger.actions = self._ledger.actions, []
        return actions

    def excuse(self, now: float) -> None:
        """Storage has been refusing, so the time until now is held against no device."""
        for job in self.jobs.values():
            job.excused = now
            self._restart_clock(job, now)

    def _on_device(self, event: events.DeviceEvent, now: float) -> None:
        match event:
            case events.Restarted():
                self.fleet.expected, self.fleet.expected_until = set(event.expected), now + RECOVERY_SECONDS
            case events.PendingDevices():
                self.fleet.pending = event.count
            case events.DeviceOnline():
                self._welcome(event)
            case events.DeviceOffline():
                self.fleet.devices.pop(event.device, None)
            case events.DeviceRemoved():
                self.fleet.devices.pop(event.device, None)
                self.fleet.expected.discard(event.device)
                for assignment in self._ledger.of_device(event.device):
                    job = self.jobs[assignment.job]
                    if assignment.id not in job.aggregating and not job.preparing:
                        self._ledger.settle(assignment, Outcome.CANCELLED, event.reason)
            case events.DevicesForgotten():
                for device in event.devices:
                    self.fleet.standings.pop(device, None)
            case events.DeviceReleased() if event.device in self.fleet.devices:
                self.fleet.devices[event.device].quarantined = False
            case events.DeviceResting() if event.device in self.fleet.devices:
                self.fleet.devices[event.device].resting = event.reason

    def _welcome(self, event: events.DeviceOnline) -> None:
        device = event.device
        self.fleet.devices[device.id] = device
        self.fleet.expected.discard(device.id)
        for job in self.jobs.values():
            # It may be back with other data or a newer agent. And in a job that stands still, one more
            # device may make the shares small enough for those that declined theirs.
            own = (job.records.get(Worker(device.id, slot)) for slot in range(device.slots))
            for record in filter(None, own if job.assignments else job.records.values()):
                record.declined = False
        for assignment in self._ledger.of_device(device.id):
            if assignment.received:
                if self.jobs[assignment.job].is_only_ready(assignment) and assignment.id not in event.held:
                    self._ledger.settle(assignment, Outcome.LOST, "the device came back without it")
                continue
            current = self.jobs[assignment.job].round
            if assignment.id in event.held:
                assignment.hurried = assignment.queued = False  # it may have missed being told
            elif assignment.queued:
                continue
            elif assignment.restored and current and assignment.id in current.cohort:
                self._ledger.actions.append(Send(assignment))
            else:
                self._ledger.settle(assignment, Outcome.LOST, "the device came back without it")

    def _add(self, job: Job, now: float) -> None:
        if job.id in self.jobs:
            return
        self.jobs[job.id] = job
        if job.rules.app:
            return
        cohort = {a.id: a.worker for a in job.assignments.values() if a.round > job.committed}
        if cohort:
            job.round = Round(now, now + closing.time_allowed(job), cohort)
        self._drop_outdated(job)

    def _on_job(self, job: Job, event: events.JobEvent, now: float) -> None:
        match event:
            case events.JobPrepared():
                job.rules, job.prepared, job.preparing = event.rules, True, False
                for assignment in job.received:
                    self._ledger.settle(assignment, Outcome.ACCEPTED, "")
            case events.DescriptionFailed():
                self._set_back(job, Worker(event.device, 0), event.outcome, event.reason, now)
            case events.JobUnprepared():
                job.preparing = False
                for assignment in job.received:
                    self._fail(assignment, Outcome.DECLINED, event.rejection, now)
                    job.record(assignment.worker).blames_job = True
            case events.JobResumed():
                self._resume(job, event, now)
            case events.JobChanged() if event.prepared == job.prepared and not job.preparing:
                self._change(job, event)
            case events.JobStopped():
                job.rounds = job.target = job.committed
                self._ledger.move(job, JobState.FINISHED, event.reason, JobCode.STOPPED_EARLY)
            case events.JobPaused():
                self._ledger.move(job, JobState.PAUSED, "paused by the owner; `coordinator resume` goes on")
            case events.JobCancelled():
                self._ledger.move(job, JobState.CANCELLED, "cancelled by the owner")
            case events.JobFailed():
                self._ledger.move(job, JobState.FAILED, event.reason, event.code)
            case events.Aggregated() if job.aggregating:
                self._commit(job, event, now)
            case events.JobPlateaued() if (
                job.state.active and job.committed + bool(job.aggregating) < job.rounds
            ):
                job.rounds = job.target = job.committed + bool(job.aggregating)
                job.plateau = event.best
                self._drop_outdated(job)
                self._ledger.move(job, job.state)
            case events.Evaluated():
                job.unscored.discard(event.round)

    def _change(self, job: Job, event: events.JobChanged) -> None:
        job.rules = event.rules
        for record in job.records.values():  # they may manage the new settings
            record.declined, record.retry_at = False, 0.0
        begun = bool(job.aggregating) or any(
            a.round > job.committed and not a.evaluate_only for a in job.assignments.values()
        )
        if event.rounds:
            rounds = max(event.rounds, job.committed + bool(job.aggregating))
            job.target = rounds if job.target == job.rounds else min(job.target, rounds)
            job.rounds, job.plateau = rounds, None
        self._ledger.actions.append(SaveChange(job.id, job.committed + 1 + begun, job.target, job.rounds))
        self._drop_outdated(job)
        if event.rounds and job.state == JobState.PAUSED and job.committed >= job.rounds:
            self._ledger.move(job, JobState.RUNNING)  # to be scored, and to finish

    def _resume(self, job: Job, event: events.JobResumed, now: float) -> None:
        if job.rules.app:
            job.excused = job.excused if job.state.active else now
            self._ledger.move(job, JobState.RUNNING if job.answered or job.assignments else JobState.QUEUED)
            return
        job.rounds, job.plateau = event.total_rounds or job.rounds, None
        if event.more_rounds is None:
            job.target = job.rounds
        else:
            job.target = max(job.target if job.state.active else 0, job.committed + event.more_rounds)
        job.rounds = max(job.rounds, job.target)
        if not job.state.active:
            self._restart_clock(job, now)
        self._drop_outdated(job)
        self._ledger.move(job, JobState.RUNNING if job.committed or job.round else JobState.QUEUED)

    def _receive(self, assignment: Assignment, event: events.UpdateArrived, now: float) -> None:
        job = self.jobs[assignment.job]
        record = job.record(assignment.worker)
        record.failures, record.shards = 0, record.shards.union(assignment.shards)
        if not assignment.restored and not assignment.evaluate_only and assignment.issued > job.excused:
            took = now - assignment.issued
            assignment.speed = event.trained / max(took - event.download_seconds, 0.05 * took, 1e-3)
        # An update that arrives while a round is being combined belongs to the round after it.
        late = job.committed + 1 + bool(job.aggregating) - assignment.round
        if late > job.rules.max_staleness and job.prepared and not job.rules.app:
            self._learn(job, assignment)  # so that its next share is one that it can finish
            self._ledger.settle(assignment, Outcome.EXPIRED, f"it came {late} rounds late")
            return
        assignment.received, assignment.loss, assignment.scored = True, event.loss, event.scored
        self._ledger.actions.append(Keep(assignment))

    def _fail(self, assignment: Assignment, outcome: Outcome, reason: str, now: float) -> None:
        job = self.jobs[assignment.job]
        self._ledger.settle(assignment, outcome, reason)
        if outcome == Outcome.CANCELLED:
            return
        self._set_back(job, assignment.worker, outcome, reason, now)
        if outcome == Outcome.DIVERGED:
            job.diverged[assignment.worker] = reason
        elif outcome == Outcome.REJECTED:
            self._ledger.strike(job, assignment.worker, reason)

    @staticmethod
    def _set_back(job: Job, worker: Worker, outcome: Outcome, reason: str, now: float) -> None:
        record = job.record(worker)
        record.trouble, record.declined = reason, outcome == Outcome.DECLINED
        record.failures += 1
        record.retry_at = now + min(_LONGEST_RETRY, 2.0 ** min(record.failures - 1, 20))

    def _commit(self, job: Job, event: events.Aggregated, now: float) -> None:
        taken, job.aggregating = [job.assignments[number] for number in job.aggregating], ()
        if event.lost:
            for assignment in (assignment for assignment in taken if assignment.id in event.lost):
                self._ledger.settle(assignment, Outcome.CANCELLED, "it was damaged on the coordinator's disk")
            return
        if event.given_up:
            self._give_up_sum(job, taken, event, now)
            return
        for assignment in (assignment for assignment in taken if assignment.id in event.dropped):
            self._ledger.settle(assignment, Outcome.LOST, "it dropped out of the secure sum")
        if (taken := [a for a in taken if a.id not in event.dropped])[0].evaluate_only:
            self._ledger.record_scores(job, taken)
            return
        if not event.stepped:
            # Too few passed. They stay, and the round goes on.
            for assignment in taken:
                if assignment.id in event.rejected:
                    # With nothing that passed to compare it with, the job may be the one at fault.
                    outcome = Outcome.DIVERGED if len(event.rejected) == len(taken) else Outcome.REJECTED
                    self._fail(assignment, outcome, event.rejected[assignment.id], now)
                elif not event.rejected:
                    self._fail(assignment, Outcome.FAILED, "the strategy gave no result", now)
            return
        assert job.round
        seconds = now - job.round.started
        settled = []
        for assignment in taken:
            if assignment.id in event.rejected:
                settled.append(
                    self._ledger.close(assignment, Outcome.REJECTED, event.rejected[assignment.id])
                )
            else:
                settled.append(self._ledger.close(assignment, Outcome.ACCEPTED))
                self._learn(job, assignment)
        number, every = job.committed + 1, job.rules.evaluate_every
        score_due = every > 0 and (number % every == 0 or number >= job.target)
        self._ledger.actions.append(
            Commit(job.id, number, job.round.earlier + seconds, score_due, tuple(settled))
        )
        if job.rules.holdout:
            job.unscored = {number} if any(assignment.scored for assignment in taken) else set()
        elif score_due:
            job.unscored.add(number)
        job.last_due = number if score_due else job.last_due

        # Diverging is held against a device only now that others have trained the same model well.
        rejected = {a.worker: event.rejected[a.id] for a in taken if a.id in event.rejected}
        for worker, reason in {**job.diverged, **rejected}.items():
            self._ledger.strike(job, worker, reason)
        for worker in job.diverged:
            job.record(worker).retry_at = 0.0
        full = sum(a.id in job.round.cohort for a in taken) >= (job.rules.round.max_devices or len(taken) + 1)
        for assignment in list(job.assignments.values()):
            if full and job.rules.round.mode == "sync" and assignment.id in job.round.cohort:
                self._ledger.settle(assignment, Outcome.CANCELLED, "the round was full")
        job.durations.append(seconds)
        job.committed, job.round, job.diverged, job.struck = number, None, {}, {}
        job.given_up = job.absurd = 0
        self._drop_outdated(job)

    def _give_up_sum(self, job: Job, taken: list[Assignment], event: events.Aggregated, now: float) -> None:
        """The round starts again. Nobody can be blamed, since nobody's part of the sum can be seen."""
        what = "the sum is absurd" if event.absurd else "the secure sum is given up"
        self._ledger.cancel_assignments(job, f"{what}: {event.given_up}")
        for record in (job.record(assignment.worker) for assignment in taken):
            record.trouble, record.retry_at = what, now + 2.0**job.given_up - 1
        job.given_up, job.absurd = job.given_up + 1, job.absurd + event.absurd
        if job.absurd >= _MOST_ABSURD:
            reason = (
                f"the sum of round {job.committed + 1} was absurd {job.absurd} times in a row "
                f"({event.given_up}). The model of round {job.committed} is kept. Lower [train] lr, or "
                "revoke the device that you suspect, and resume the job."
            )
            self._ledger.move(job, JobState.FAILED, reason, JobCode.DIVERGED)
        elif job.given_up >= _MOST_GIVEN_UP:  # each costs the volunteers a round's work, and perhaps budget
            reason = (
                f"the secure sum of round {job.committed + 1} was given up {job.given_up} times in a row "
                f"({event.given_up}). See who drops out in `coordinator devices`, and resume the job"
            )
            job.given_up = 0
            self._ledger.move(job, JobState.PAUSED, reason)

    def _drop_outdated(self, job: Job) -> None:
        scoring = job.at_target and job.rules.holdout and bool(job.unscored)
        for assignment in list(job.assignments.values()):
            if assignment.id in job.aggregating or not job.prepared:
                continue
            spare = job.rules.max_staleness - (job.committed + 1 - assignment.round)
            if assignment.evaluate_only != scoring or not assignment.round:
                self._ledger.settle(assignment, Outcome.CANCELLED, "the job has moved on")
                job.round = job.round if job.assignments else None
            elif spare < 0 and assignment.received:
                self._ledger.settle(assignment, Outcome.EXPIRED, "it is too stale")
            elif spare < 0 and not self.fleet.awaits(assignment.worker.device):
                self._ledger.settle(assignment, Outcome.LOST, "the device did not come back in time")
            elif spare <= 1 and assignment.round <= job.committed and not assignment.received:
                # Even if it is too stale it goes on, for it may be fetching its first snapshot.
                self._ledger.hurry(assignment)

    @staticmethod
    def _restart_clock(job: Job, now: float) -> None:
        if job.round:
            earlier = job.round.earlier + now - job.round.started
            job.round = Round(now, now + closing.time_allowed(job), job.round.cohort, earlier=earlier)

    @staticmethod
    def _learn(job: Job, assignment: Assignment) -> None:
        record = job.record(assignment.worker)
        record.loss = assignment.loss or record.loss
        if assignment.speed:
            record.speed = (assignment.speed + (record.speed or assignment.speed)) / 2
