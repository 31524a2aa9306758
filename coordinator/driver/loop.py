"""Feeds the scheduler one event at a time, and carries out its actions in order.

Nothing is sent or acknowledged before the registry holds it. So if the process dies between any
two steps, the registry alone is a state that the scheduler could have been in.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

from google.protobuf.message import DecodeError

from coordinator.aggregation.strategies import is_own
from coordinator.driver import sums
from coordinator.driver.assignment_messages import app_message, messages_for
from coordinator.driver.background import Background
from coordinator.driver.counters import Counters
from coordinator.driver.mailbox import Letter, Mailbox, Push
from coordinator.driver.recorder import Recorder
from coordinator.jobs.models import Models
from coordinator.jobs.run import Run, check_state, restore_job
from coordinator.jobs.submission import check_code
from coordinator.registry import Registry
from coordinator.registry.tables import JobRow, RoundRow
from coordinator.rounds import actions, events
from coordinator.rounds.scheduler import Scheduler
from coordinator.rounds.state import Assignment
from coordinator.states import Admission, JobCode, JobState, Outcome
from coordinator.storage.blobs import LostBlobError, Store
from coordinator.storage.damage import Damage, Harm, damage_to
from coordinator.storage.outages import Storage
from potluck.errors import PotluckError
from potluck.text import printable
from potluck.units import count, format_duration
from protos.v1 import device_pb2
from protos.v1.device_pb2 import ConnectReply

log = logging.getLogger(__name__)

_MOST_TOGETHER = 200


class Devices(sums.Devices, Protocol):
    async def ask(self, device: str, question: device_pb2.Describe) -> device_pb2.Description | None: ...


class Driver:
    """Others tell it events, and read `view`. They change its state in no other way."""

    def __init__(
        self,
        registry: Registry,
        store: Store,
        storage: Storage,
        models: Models,
        devices: Devices,
        counters: Counters,
    ) -> None:
        self._registry, self._store, self._storage, self._send = registry, store, storage, devices.send
        self._models, self._counters = models, counters
        self._scheduler, self._mailbox = Scheduler(registry.assignments.next_id()), Mailbox()
        self._runs = models.states.runs
        # Bytes sent for each assignment that is still being worked on, by the registry's column.
        self._traffic: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._arrivals: list[dict[str, Any]] = []
        self._losses: dict[tuple[str, str], asyncio.Task[Harm]] = {}
        self._released, self._turned = asyncio.Event(), asyncio.Event()
        self._scripted = defaultdict[str, set[str]](set)  # the devices that may hold a job's script
        self._recorder = Recorder(registry)
        self.sums = sums.Sums(devices)
        self._background = Background(registry, store, storage, models, self._mailbox, devices.ask, self.sums)
        self.view = self._scheduler.view

    def post(self, event: events.Event) -> None:
        self._mailbox.post(event)

    async def deliver(self, event: events.Event, enclosure: object = None) -> None:
        """Returns once every action that the event caused has been carried out."""
        await self._mailbox.deliver(event, enclosure)

    def count_bytes(self, assignment: int, column: str, size: int) -> None:
        self._traffic[assignment][column] += size

    async def blobs_released(self) -> None:
        """Returns once some may have fallen out of use."""
        await self._released.wait()
        self._released.clear()

    async def next_turn(self, longest: float = math.inf) -> None:
        """Returns once `view` may have changed."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(longest if math.isfinite(longest) else None):
                await self._turned.wait()

    async def fail(self, job: str, error: Exception) -> None:
        await self._background.fail(job, error)

    async def abandon(self, job: str) -> None:
        """Stops what is still being done for a job that has ended."""
        await self._background.abandon(job)

    async def restore(self) -> None:
        """Queues everything that was going on when the coordinator last ran."""
        await self._storage.insist(self._registry.assignments.cancel_orphans)
        self._mailbox.post(events.Restarted(await self._storage.insist(self._registry.devices.recover)))
        loaded = set()
        for row in await self._storage.insist(self._registry.jobs.all):
            if not JobState(row.state).ended:
                try:
                    await self._load(row)
                    loaded.add(row.id)
                except (ValueError, DecodeError, PotluckError) as error:
                    reason = f"it cannot be loaded: {printable(str(error), 1000)}"
                    log.warning("%s: %s", row.name, reason)
                    self._registry.jobs.save(
                        row.id, JobState.FAILED, reason, JobCode.DAMAGED, row.target, row.rounds
                    )
        for round_ in await self._storage.insist(self._registry.rounds.unscored):
            if round_.job_id not in loaded:
                self._background.evaluate(round_.job_id, round_.number)
        await self._mailbox.deliver(events.Tick())

    async def add(self, row: JobRow) -> None:
        """Returns once the scheduler has the job."""
        await (await self._load(row)).handled.wait()

    async def _load(self, row: JobRow) -> Letter:
        run = await self._storage.insist(lambda: Run.load(row, self._registry, self._store))
        await self._storage.insist(lambda: check_state(row.id, self._registry, self._store))
        job = await self._storage.insist(lambda: restore_job(row, run, self._registry, time.monotonic()))
        try:
            await check_code(run.spec, self._models)
        except PotluckError as error:  # its code was allowed when it was submitted, and is not now
            job.state = JobState.PAUSED
            job.explain(f"{error} Then resume the job.")
            await self._storage.insist(
                lambda: self._registry.jobs.save(
                    job.id, job.state, job.reason, job.code, job.target, job.rounds
                )
            )
        letter = self._mailbox.post(events.JobAdded(job), run)
        for number in sorted(job.unscored) if run.tested else ():
            self._background.evaluate(job.id, number)
        return letter

    async def notice_loss(self, job: str, error: LostBlobError) -> Harm:
        """Returns once the job has stopped, if it must, so that no device is blamed for the loss."""
        if (key := (job, error.digest)) not in self._losses:
            self._losses[key] = asyncio.create_task(self._meet_loss(job, error))
            self._losses[key].add_done_callback(lambda _: self._losses.pop(key))
        return await asyncio.shield(self._losses[key])  # a device that hangs up must not cut a rescue short

    async def run(self) -> None:
        """Updates that arrive together are recorded together, and nothing that follows them goes first."""
        waiting: list[Letter] = []
        try:
            while True:
                waiting.append(letter := await self._next_letter())
                if isinstance(letter.enclosure, Run):
                    self._runs[letter.enclosure.id] = letter.enclosure
                if self._storage.take_news():
                    self._scheduler.excuse(time.monotonic())
                for action in self._scheduler.handle(letter.event, time.monotonic()):
                    if not isinstance(action, actions.Keep):
                        await self._record_arrivals()
                    await self._perform(action, letter)
                for job in self._runs.keys() - self._scheduler.jobs.keys():
                    del self._runs[job]
                if self._mailbox.letters.empty() or len(waiting) >= _MOST_TOGETHER:
                    await self._record_arrivals()
                    while waiting:
                        waiting.pop().handled.set()
                    self._turned.set()
                    self._turned = asyncio.Event()
        finally:
            await self._background.stop()

    async def _record_arrivals(self) -> None:
        if arrivals := self._arrivals:
            self._arrivals = []
            await self._storage.insist(lambda: self._recorder.keep(arrivals))

    async def _meet_loss(self, job: str, error: LostBlobError) -> Harm:
        def harm() -> Damage:
            found = damage_to(job, error, self._registry, self._store)
            return found if self._store.lost([error.digest]) else found._replace(harm=Harm.NONE)

        if (await asyncio.to_thread(harm)).harm:
            with contextlib.suppress(PotluckError, OSError):
                await self._models.states.rescue(job)
        if (damage := await asyncio.to_thread(harm)).harm == Harm.STOP:
            await self._mailbox.deliver(events.JobFailed(job, damage.message, JobCode.DAMAGED))
        return damage.harm

    async def _next_letter(self) -> Letter:
        wait = self._scheduler.wake - time.monotonic()
        try:
            async with asyncio.timeout(wait if math.isfinite(wait) else None):
                return await self._mailbox.letters.get()
        except TimeoutError:
            return Letter(events.Tick())

    async def _perform(self, action: actions.Action, letter: Letter) -> None:
        insist = self._storage.insist
        match action:
            case actions.Prepare():
                self._background.prepare(self._runs[action.job], action)
            case actions.Adopt():
                self._background.adopt(self._runs[action.job], action)
            case actions.Assign():
                await insist(lambda: self._recorder.assign(action))
                self._send_assignments(action.assignments)
            case actions.Enqueue():
                await self._enqueue(action, letter.enclosure)
            case actions.Summarise():
                run = self._runs[action.job]
                self._note_round(run, await insist(lambda: self._recorder.summarise(run, action)))
            case actions.Send(assignment) if assignment.message:
                await self._send_message(assignment)
            case actions.Send(assignment):
                self._send_assignments([assignment])
            case actions.Hurry(assignment):
                self._hurry(assignment)
            case actions.Keep(assignment):
                self._arrivals.append(
                    {"id": assignment.id, **letter.enclosure, **self._traffic.pop(assignment.id, {})}
                )
            case actions.Settle(assignment):
                traffic = self._traffic.pop(assignment.id, Counter())
                await insist(lambda: self._recorder.settle(action, traffic))
                self._tell([action])
            case actions.Aggregate():
                self._background.aggregate(self._runs[action.job], action)
            case actions.Commit():
                run = self._runs[action.job]
                self._note_round(
                    run, await insist(lambda: self._recorder.commit(run, action, letter.enclosure))
                )
                if self._models.states.note_commit(run.id, letter.enclosure):
                    self._background.save(run.id)
                if action.score_due:
                    self._background.evaluate(action.job, action.round)
                elif run.rules.holdout:
                    self._background.heed_patience(run.id, run.spec)
                self._tell(action.settled)
            case actions.Evaluate(job, number):
                self._background.evaluate(job, number)
            case actions.RecordScores():
                step = letter.enclosure if isinstance(letter.event, events.Aggregated) else None
                await insist(lambda: self._recorder.scores(self._runs[action.job], action, step))
                self._tell(action.settled)
            case actions.SaveChange(job, first, target, rounds):
                self._runs[job] = await insist(
                    lambda: letter.enclosure.record(self._registry, first, target=target, rounds=rounds)
                )
            case actions.SaveJob(job, state, reason, code):
                await insist(
                    lambda: self._registry.jobs.save(job, state, reason, code, action.target, action.rounds)
                )
                log.info("%s: %s%s", self._runs[job].spec.name, state, f" ({reason})" if reason else "")
                for device in self._scripted.pop(job, ()) if state.ended else ():
                    self._send(device, ConnectReply(job_ended=job))
                if not (state.active or self._runs[job].rules.app):
                    # An owner's strategy may be stuck. Any other step is worth its end.
                    self._background.put_away(job, state.ended and is_own(self._runs[job].spec))
                self._released.set()
            case actions.Quarantine(worker, reason):
                await insist(
                    lambda: self._registry.devices.admit(worker.device, Admission.QUARANTINED, reason)
                )
                log.warning("%s is quarantined: %s", self._scheduler.fleet.name(worker), reason)

    def _note_round(self, run: Run, row: RoundRow) -> None:
        self._storage.note_progress()
        self._counters.round(row)
        devices = count(row.devices, "device") + ", fewer than min_devices" * bool(row.short)
        log.info(
            "%s: round %d took %s on %s", run.spec.name, row.number, format_duration(row.seconds), devices
        )

    async def _enqueue(self, action: actions.Enqueue, push: Push) -> None:
        job = self._scheduler.jobs.get(action.job)
        open_ = [*(job.assignments.values() if job else ()), *action.assignments]
        push.kept = {digest for a in open_ if a.message for digest, _ in a.message.blobs}
        await self._storage.insist(lambda: self._recorder.enqueue(action, push.answers, push.kept))
        push.numbers = [assignment.id for assignment in action.assignments]

    async def _send_message(self, assignment: Assignment) -> None:
        run, name = self._runs[assignment.job], self._scheduler.fleet.name(assignment.worker)
        self._scripted[run.id].add(assignment.worker.device)
        message = await self._storage.insist(lambda: app_message(run, assignment, name, self._registry))
        self._send(assignment.worker.device, ConnectReply(assignment=message))

    def _send_assignments(self, assignments: Sequence[Assignment]) -> None:
        """In the background, since an owner's strategy has a say in them."""
        run, names = (
            self._runs[assignments[0].job],
            [self._scheduler.fleet.name(a.worker) for a in assignments],
        )
        job = self._scheduler.jobs.get(run.id)
        if run.code:
            self._scripted[run.id].update(assignment.worker.device for assignment in assignments)
        rounds = job.rounds if job else run.spec.rounds

        async def send() -> None:
            messages, cohort = await asyncio.to_thread(
                messages_for, run, assignments, names, rounds, self._registry, self._store
            )
            number = assignments[0].round
            config = await self._models.states.device_config(run, number, max(1, cohort)) if number else {}
            for assignment, message in zip(assignments, messages, strict=False):
                if self._scheduler.find(assignment.id):
                    message.config.update(config)
                    self._send(assignment.worker.device, ConnectReply(assignment=message))
                    if assignment.hurried:
                        self._hurry(assignment)
            if number:
                await self._models.states.warm_up(run)

        self._background.start(run.id, send)

    def _hurry(self, assignment: Assignment) -> None:
        self._send(
            assignment.worker.device, ConnectReply(wrap_up=device_pb2.WrapUp(assignment=assignment.id))
        )

    def _tell(self, settled: Sequence[actions.Settle]) -> None:
        self._released.set()
        for action in settled:
            worker = action.assignment.worker
            self._counters.assignment(action.outcome)
            if action.outcome not in (Outcome.ACCEPTED, Outcome.CANCELLED):
                name = self._scheduler.fleet.name(worker)
                log.info(
                    "%s, round %d: %s (%s)", name, action.assignment.round, action.outcome, action.reason
                )
            outcome = device_pb2.Outcome(
                assignment=action.assignment.id, outcome=action.outcome, reason=action.reason
            )
            self._send(worker.device, ConnectReply(outcome=outcome))
