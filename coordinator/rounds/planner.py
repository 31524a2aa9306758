"""Moves each job on as far as the present state allows."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator

from coordinator.rounds import apps, closing
from coordinator.rounds.actions import Adopt, Aggregate, Assign, Evaluate, Prepare
from coordinator.rounds.ledger import Ledger
from coordinator.rounds.selection import cohort_size, select
from coordinator.rounds.shares import divide
from coordinator.rounds.state import Assignment, Job, Round, Worker
from coordinator.states import JobCode, JobState, Outcome
from potluck.units import count, format_duration

# A device that stays connected and never answers loses its assignment after this long, or five
# deadlines if that is more. It is generous, because a first download may be slow.
_SHORTEST_EXPIRY = 1800.0
_MOST_SLOWED = 86400.0
# A checkpoint is kept until it is evaluated, so training must not run ahead without bound.
_EVALUATION_BACKLOG = 8
# A job that only an absent device could keep going, the others having spent their budget, waits so long.
_LAST_CALL = 300.0
_CHECK = "`coordinator submit --check` runs it here, and shows what it prints."
_ELSEWHERE = "waiting for devices to finish their work for another job"


class Planner:
    def __init__(self, ledger: Ledger, ids: Iterator[int]) -> None:
        self._ledger, self._fleet = ledger, ledger.fleet
        self._ids = ids
        self._now = 0.0
        self._claims: dict[Worker, str] = {}
        # The use of the job that last began a round. None counts as less, so idling earns no credit.
        self._par = 0.0
        self.wake = math.inf

    def plan(self, now: float) -> None:
        self._now, self.wake, self._claims = now, math.inf, {}
        if now >= self._fleet.expected_until:
            self._fleet.expected.clear()
        if self._fleet.expected:
            self._wake_at(self._fleet.expected_until)
        for job in list(self._ledger.jobs.values()):
            self._run_app(job) if job.rules.app else self._expire(job)
        for job in sorted(self._ledger.jobs.values(), key=self._rank):
            if job.state.active and not job.rules.app:
                self._advance(job)
            elif job.rules.secure and job.prepared and not job.aggregating:
                # Devices would hold their values, and stay at work, for as long as the pause lasts.
                self._ledger.cancel_assignments(job, "the job is paused")

    def _run_app(self, job: Job) -> None:
        """It claims no devices. Its messages take their turn on each, beside other jobs' work."""
        self._wake_at(apps.advance(self._ledger, job, self._now))
        if job.state.active and not job.assignments:
            self._fail_if_all_blame(job)

    def _rank(self, job: Job) -> tuple[bool, float]:
        """Rounds in progress go on. Then the job that has had least of the fleet has its turn."""
        return not self._in_round(job), max(job.used, self._par)

    def _in_round(self, job: Job) -> bool:
        return bool(job.round and not job.aggregating and self._fleet.live(job))

    def _wake_at(self, time: float) -> None:
        if time > self._now:
            self.wake = min(self.wake, time)

    def _expire(self, job: Job) -> None:
        limit = max(_SHORTEST_EXPIRY, 5 * closing.time_allowed(job))
        for assignment in [a for a in job.assignments.values() if not a.received or job.is_only_ready(a)]:
            expiry = max(assignment.issued, job.excused) + limit + min(assignment.slowed, _MOST_SLOWED)
            if self._now < expiry:
                self._wake_at(expiry)
            elif assignment.received:
                self._ledger.settle(
                    assignment, Outcome.CANCELLED, "too few others were ready for a secure sum"
                )
            else:
                self._ledger.settle(assignment, Outcome.EXPIRED, f"no update after {format_duration(limit)}")

    def _advance(self, job: Job) -> None:
        if job.at_target:
            self._score_last(job)
        if job.at_target and not job.unscored:
            self._stop(job)
            return
        if not job.rules.holdout and (job.at_target or len(job.unscored) >= _EVALUATION_BACKLOG):
            job.explain(f"evaluating round {min(job.unscored)}")
            return
        if self._sleeps(job):
            return
        # Most events need no look at the whole fleet, which may be thousands of devices.
        survey = functools.cache(lambda: self._usable(job))
        if job.preparing:
            job.explain("building the model")
        elif job.aggregating:
            job.explain(f"round {job.committed + 1}: combining {count(len(job.aggregating), 'update')}")
        elif job.rules.own_code and not job.prepared:
            self._get_first_model(job, survey)
        else:
            self._run_round(job, survey)
        if job.state.active and sum(other.state.active for other in self._ledger.jobs.values()) > 1:
            self._claim(job, survey()[0])

    def _score_last(self, job: Job) -> None:
        """A job may end sooner than planned, on a round that was not to be scored."""
        if job.rules.evaluate_every and job.last_due < job.committed:
            job.last_due = job.committed
            job.unscored.add(job.committed)
            self._ledger.actions.append(Evaluate(job.id, job.committed))

    def _claim(self, job: Job, usable: list[Worker]) -> None:
        """Other jobs get the workers that are left."""
        live, in_round = self._fleet.live(job), self._in_round(job)
        if in_round and all(assignment.received for assignment in live):
            return  # it waits for one more device, which may never come
        if in_round or (live and not job.prepared):
            self._claims.update(dict.fromkeys((a.worker for a in live), job.name))
        elif live or len(usable) + self._coming_free(job) >= job.rules.min_devices:
            self._claims.update(dict.fromkeys(usable, job.name))

    def _coming_free(self, job: Job) -> int:
        """Workers in other jobs' rounds. A job that needs many holds the free ones until these join them."""
        rounds = (
            other for other in self._ledger.jobs.values() if other.state.active and self._in_round(other)
        )
        taken = {assignment.worker for other in rounds for assignment in self._fleet.live(other)}
        return sum(
            w in taken and not self._fleet.obstacle(job, w, self._now) for w in self._fleet.workers(job)
        )

    def _data_is_away(self, job: Job, free: list[Worker]) -> bool:
        """Scripts start on one device, so two jobs would part the fleet for good, each with half the data."""
        if not (job.rules.own_code and job.rules.local) or len(free) >= (
            job.rules.round.max_devices or math.inf
        ):
            return False
        others = (
            other
            for other in self._ledger.jobs.values()
            if other.state.active
            and other.rules.round.mode == "sync"
            and (self._in_round(other) or not other.prepared)
        )
        taken = {
            a.worker
            for other in others
            for a in self._fleet.live(other)
            if a.worker.device in self._fleet.devices
        }
        return any(not self._fleet.obstacle(job, worker, self._now) for worker in taken)

    def _stop(self, job: Job) -> None:
        if job.committed >= job.rounds:
            early = "" if job.plateau is None else f"; stopped early, since none beat round {job.plateau}"
            self._ledger.move(
                job,
                JobState.FINISHED,
                f"{count(job.committed, 'round')} done{early}",
                JobCode.STOPPED_EARLY if early else JobCode.NONE,
            )
        else:
            reason = (
                f"stopped after round {job.committed} of {job.rounds}; `coordinator resume` runs the rest"
            )
            self._ledger.move(job, JobState.PAUSED, reason)

    def _sleeps(self, job: Job) -> bool:
        every = job.rules.round.every
        if not every or job.round or job.at_target or job.last_started is None:
            return False
        self._wake_at(job.last_started + every)
        job.explain(f"round {job.committed + 1} starts {format_duration(every)} after the one before it")
        return self._now < job.last_started + every

    def _usable(self, job: Job) -> tuple[list[Worker], Counter[str]]:
        usable, obstacles = [], Counter[str]()
        for worker in self._fleet.workers(job):
            obstacle = self._fleet.obstacle(job, worker, self._now)
            if obstacle is None and worker in self._claims:
                obstacle = f'busy with the job "{self._claims[worker]}"'
            if obstacle is None:
                usable.append(worker)
            else:
                obstacles[obstacle] += 1
            if worker in job.records:
                self._wake_at(job.records[worker].retry_at)
        return usable, obstacles

    def _get_first_model(self, job: Job, survey: Callable[[], tuple[list[Worker], Counter[str]]]) -> None:
        """One device is asked at a time, since its answer is as large as the model."""
        for assignment in job.working:
            if not self._fleet.awaits(assignment.worker.device):
                self._ledger.settle(assignment, Outcome.LOST, "the device has gone")
        if not job.assignments:
            (usable, obstacles), busy = survey(), self._busy()
            if free := [worker for worker in usable if worker not in busy]:
                first = min(
                    free, key=lambda worker: job.record(worker).failures if worker in job.records else 0
                )
                asked = Assignment(next(self._ids), job.id, 0, first, self._now, evaluate_only=True)
                job.assignments[asked.id] = asked
                self._ledger.actions.append(Assign(job.id, (asked,)))
            elif usable:
                job.explain(_ELSEWHERE, JobCode.WAITING)
            elif not self._fail_if_all_blame(job):
                job.explain(self._fleet.shortage(job, 1, 0, obstacles), JobCode.WAITING)
        for assignment in job.assignments.values():
            job.preparing = assignment.received
            job.explain(f"{self._fleet.name(assignment.worker)} is starting the script, for the first model")
            if assignment.received:
                self._ledger.actions.append(Adopt(job.id, assignment.id))

    def _fail_if_all_blame(self, job: Job) -> bool:
        """For a job that no device can work on. One that may come back able to do so keeps it waiting."""
        records = job.records.values()
        causes = [record.trouble for record in records if record.declined and record.blames_job]
        if failed := bool(
            causes and all(record.declined for record in records) and not self._fleet.may_yet_work(job)
        ):
            reason = f"{causes[0]}. {apps.ADVICE if job.rules.app else _CHECK}"
            self._ledger.move(job, JobState.FAILED, reason, JobCode.SCRIPT_FAILED)
        return failed

    def _busy(self) -> set[Worker]:
        return {a.worker for job in self._ledger.jobs.values() for a in job.working}

    def _run_round(self, job: Job, survey: Callable[[], tuple[list[Worker], Counter[str]]]) -> None:
        if job.diverged and self._all_diverged(job, survey()[0]):
            cause = next(iter(job.diverged.values()))
            reason = (
                f"training diverged on every device in round {job.committed + 1} (on one, {cause}). "
                f"The model of round {job.committed} is kept. {_against_diverging(job)}"
            )
            self._ledger.move(job, JobState.FAILED, reason, JobCode.DIVERGED)
            return
        if job.rules.own_code and not (self._fleet.live(job) or survey()[0]) and self._fail_if_all_blame(job):
            return
        asynchronous = job.rules.round.mode == "async" and not job.at_target
        judge = closing.judge_async if asynchronous else closing.judge_sync
        shortage = None
        if job.round is None or judge(job, job.round, self._fleet, self._now).recruit:
            if away := len(self._fleet.expected):
                shortage = f"waiting for {count(away, 'device')} to reconnect after a restart"
            else:
                shortage = self._recruit(job, *survey(), asynchronous)
        if self._finish_if_spent(job, bool(shortage)) or self._stop_unscored(job, bool(shortage)):
            return
        if job.round is None:
            if shortage:
                job.explain(shortage, JobCode.WAITING)
            return
        if job.round.quorum_at is None and closing.quorum_reached(job, job.round, self._fleet):
            job.round.quorum_at = self._now
        verdict = judge(job, job.round, self._fleet, self._now)
        if verdict.close:
            self._close(job)
            return
        for assignment in job.working if verdict.hurry else ():
            self._ledger.hurry(assignment)
        self._wake_at(verdict.wake)
        stage = f"scoring round {job.committed}" if job.at_target else f"round {job.committed + 1}"
        job.explain(
            f"{stage}: {shortage or verdict.reason}", JobCode.WAITING if shortage else JobCode.MID_ROUND
        )

    def _finish_if_spent(self, job: Job, short: bool) -> bool:
        """Before its first round a job waits, since other devices may yet come."""
        spent = {w for w, r in job.records.items() if r.declined and r.spent} if short else set()
        if (
            not (spent and job.committed)
            or self._fleet.expected
            or any(not a.received for a in self._fleet.live(job))
        ):
            job.drained_at = None
            return False
        able = self._fleet.able(job)
        if (missing := job.rules.min_devices - len(able)) <= 0:
            job.drained_at = None
            return False
        job.drained_at = self._now if job.drained_at is None else job.drained_at
        away = [w for w, r in job.records.items() if not r.declined and w.device not in self._fleet.devices]
        if len(away) >= missing and self._now < job.drained_at + _LAST_CALL:
            self._wake_at(job.drained_at + _LAST_CALL)
            return False
        self._score_last(job)
        if job.unscored and not job.rules.holdout:
            return False
        who = f"{count(len(spent), 'device')}, and too few remain for a round" if able else "every device"
        reason = (
            f"{job.committed:,} of {count(job.rounds, 'round')} done; the privacy budget is spent on {who}"
        )
        job.rounds = job.target = job.committed
        self._ledger.move(job, JobState.FINISHED, reason, JobCode.BUDGET_SPENT)
        return True

    def _stop_unscored(self, job: Job, short: bool) -> bool:
        """A secure job's last score takes several devices, and is not worth waiting for them for ever."""
        if not (short and job.rules.secure and job.at_target):
            job.unscorable_at = None
            return False
        job.unscorable_at = self._now if job.unscorable_at is None else job.unscorable_at
        if self._now < job.unscorable_at + _LAST_CALL:
            self._wake_at(job.unscorable_at + _LAST_CALL)
            return False
        self._ledger.cancel_assignments(job, "too few devices remain to score the last round")
        job.unscored.clear()
        self._stop(job)
        return True

    def _all_diverged(self, job: Job, usable: list[Worker]) -> bool:
        if job.round is None or job.received:
            return False
        working = [a.worker for a in job.working if self._fleet.awaits(a.worker.device)]
        witnesses = {*job.round.cohort.values(), *usable, *working}
        if len({worker.device for worker in job.diverged}) == 1:
            # One device alone may be the one at fault. Others that have trained this job get their say.
            witnesses.update(worker for worker, record in job.records.items() if record.loss is not None)
        return job.diverged.keys() >= witnesses

    def _recruit(
        self, job: Job, usable: list[Worker], obstacles: Counter[str], asynchronous: bool
    ) -> str | None:
        """Gives work to the free workers, opening the round if need be. Returns why it could not."""
        live = self._fleet.live(job)
        taking_part = {*usable, *(assignment.worker for assignment in live)}
        needed = job.rules.fewest_scorers if job.at_target else job.rules.min_devices
        if len(taking_part) < needed:
            return self._fleet.shortage(job, needed - len(taking_part), len(usable), obstacles)
        if not job.prepared:
            job.preparing = True
            job.explain("building the model")
            self._ledger.actions.append(Prepare(job.id, tuple(worker.device for worker in usable)))
            return None

        # A worker's residual depends on how its last assignment ended, so it has one at a time in a job.
        busy = self._busy().union(assignment.worker for assignment in job.received)
        free = [worker for worker in usable if worker not in busy]
        elsewhere = {
            a.worker for other in self._ledger.jobs.values() if other is not job for a in other.working
        }
        if not live and (not free or len(taking_part - elsewhere) < needed or self._data_is_away(job, free)):
            return _ELSEWHERE
        # The last score covers every device, so that there is one to trust.
        size = cohort_size(job, self._fleet, free) if free and not job.at_target else len(free)
        if asynchronous and job.rules.round.max_devices:
            size = max(0, min(size, job.rules.round.max_devices - len(live)))
        chosen = select(job, self._fleet, free, size) if size else []

        deadline = self._now + closing.time_allowed(job)
        if job.round is None or (chosen and not live):
            job.round, job.last_started = Round(self._now, deadline), self._now
            job.used = self._par = max(job.used, self._par)
        elif chosen and not asynchronous:
            job.round.deadline, job.round.quorum_at = deadline, None
        if chosen:
            # Those at work keep their part of the data, unless they are overdue.
            others = [a.worker for a in live if asynchronous or (a.received and a.round > job.committed)]
            self._assign(job, job.round, chosen, others)
        return None

    def _assign(self, job: Job, current: Round, chosen: list[Worker], others: list[Worker]) -> None:
        shares = divide(job, [*chosen, *others][: len(job.rules.shard_samples) or None])
        assignments = tuple(
            Assignment(next(self._ids), job.id, job.committed + 1, w, self._now, shares[w], job.at_target)
            for w in chosen
        )
        for assignment in assignments:
            job.assignments[assignment.id], current.cohort[assignment.id] = assignment, assignment.worker
            job.record(assignment.worker).last_round = assignment.round
        if job.state == JobState.QUEUED:
            self._ledger.move(job, JobState.RUNNING)
        self._ledger.actions.append(Assign(job.id, assignments))

    def _close(self, job: Job) -> None:
        if job.at_target and not job.rules.secure:
            self._ledger.record_scores(job, job.received)
            self._stop(job)
            return
        assert job.round
        job.used += (self._now - job.round.started) * len({a.worker for a in job.assignments.values()})
        # In order of issue, so that the order of arrival changes no bit of the sum.
        job.aggregating = tuple(sorted(assignment.id for assignment in job.received))[: job.rules.max_updates]
        job.explain(f"round {job.committed + 1}: combining {count(len(job.aggregating), 'update')}")
        self._ledger.actions.append(Aggregate(job.id, job.committed + 1, job.aggregating))


def _against_diverging(job: Job) -> str:
    advice = (
        "Scale the inputs, or lower the script's learning rate, and submit it again."
        if job.rules.own_code
        else f"Scale the inputs, or lower [train] lr with `coordinator set {job.id[:8]} train.lr=RATE`, "
        "and resume the job."
    )
    noise = " The noise of [privacy] may be the cause: use more devices, or a lower clipping_norm."
    return advice + noise * (job.rules.noisy and job.committed > 0)
