"""Slow work that runs beside the scheduler, and reports back with an event."""

import asyncio
import contextlib
import itertools
import logging
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

from coordinator.driver.failures import outcome_of, reason_of
from coordinator.driver.mailbox import Mailbox
from coordinator.driver.scores import score_columns
from coordinator.driver.secure_rounds import SecureRounds
from coordinator.driver.sums import Sums
from coordinator.jobs.assembly import Assembly
from coordinator.jobs.models import Models
from coordinator.jobs.offers import question_for, survey_in
from coordinator.jobs.run import Run
from coordinator.registry import Registry
from coordinator.rounds import events
from coordinator.rounds.actions import Adopt, Aggregate, Prepare
from coordinator.states import JobCode, Outcome
from coordinator.storage.blobs import LostBlobError, Store
from coordinator.storage.damage import Harm, damage_to, explained
from coordinator.storage.outages import Storage
from potluck.data.options import Options
from potluck.data.survey import Survey
from potluck.errors import Code, DivergedError, OutageError, PotluckError, StorageError, first_line
from potluck.job.parsing import parse_spec
from potluck.job.spec import JobSpec
from potluck.transport.worker import WorkerError
from protos.v1.device_pb2 import Describe, Description

log = logging.getLogger(__name__)

_EVALUATION_TRIES = 3
_GRACE_SECONDS = 30.0
_JOBS_FAULTS = (Code.NO_LABEL_COLUMN, Code.MISSING_COLUMN, Code.NO_HEADER)
_JOB_CODES = {Code.DIVERGED: JobCode.DIVERGED, Code.DAMAGED: JobCode.DAMAGED}
Ask = Callable[[str, Describe], Awaitable[Description | None]]


class Background:
    def __init__(
        self,
        registry: Registry,
        store: Store,
        storage: Storage,
        models: Models,
        mailbox: Mailbox,
        ask: Ask,
        sums: Sums,
    ) -> None:
        self._registry, self._store, self._storage = registry, store, storage
        self._models, self._mailbox, self._ask = models, mailbox, ask
        self._secure = SecureRounds(sums, registry, models.states)
        self._tasks: dict[asyncio.Task[None], str] = {}  # with their jobs

    def prepare(self, run: Run, action: Prepare) -> None:
        self.start(run.id, lambda: self._prepare(run, action))

    def adopt(self, run: Run, action: Adopt) -> None:
        self.start(run.id, lambda: self._adopt(run, action))

    def aggregate(self, run: Run, action: Aggregate) -> None:
        self.start(run.id, lambda: self._aggregate(run, action))

    def evaluate(self, job: str, number: int) -> None:
        self.start(job, lambda: self._evaluate(job, number))

    def save(self, job: str) -> None:
        """The log serves as well, so a disk with no room for a whole state holds up no round."""

        async def work() -> None:
            try:
                await self._models.states.save(job)
            except (OSError, StorageError) as error:
                log.warning(
                    "job %s keeps its log, since its model cannot be written: %s", job[:8], first_line(error)
                )

        self.start(job, work)

    def put_away(self, job: str, ended: bool) -> None:
        """If this fails, the job's log remains, and housekeeping tries again."""

        async def work() -> None:
            with contextlib.suppress(PotluckError, OSError):
                if ended:
                    await self._models.states.aggregators.dismiss(job)
                await self._models.states.put_away(job)

        self.start(job, work)

    def heed_patience(self, job: str, spec: JobSpec) -> None:
        self.start(job, lambda: self._heed_patience(job, spec))

    async def fail(self, job: str, error: Exception) -> None:
        """One job's trouble must not stop the others."""
        if isinstance(lost := error, LostBlobError):
            error = await self._storage.insist(lambda: explained(job, lost, self._registry, self._store))
        reason = str(error)
        if not isinstance(error, PotluckError):
            log.error("job %s failed", job[:8], exc_info=error)
            reason = f"{type(error).__name__}: {first_line(error)}. The coordinator's log has the details."
        code = error.code if isinstance(error, PotluckError) else Code.UNEXPECTED
        self._mailbox.post(events.JobFailed(job, reason, _JOB_CODES.get(code, JobCode.NONE)))

    async def abandon(self, job: str) -> None:
        for task in (tasks := [task for task, owner in self._tasks.items() if owner == job]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._models.states.forget(job)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def start(self, job: str, work: Callable[[], Awaitable[None]]) -> None:
        """While storage refuses, `work` starts over, and lets go of the blobs that it had written."""

        async def guarded() -> None:
            try:
                await self._storage.persist(work)
            except Exception as error:
                await self.fail(job, error)

        task = asyncio.create_task(guarded())
        self._tasks[task] = job
        task.add_done_callback(self._tasks.pop)

    async def _prepare(self, run: Run, action: Prepare) -> None:
        job = Assembly(await asyncio.to_thread(self._registry.jobs.find, run.id))
        with self._store.holding() as hold, tempfile.TemporaryDirectory(dir=self._models.scratch) as folder:
            files = await asyncio.to_thread(job.lay_out_waiting, self._store, Path(folder))
            asked = await job.prepare(files, folder)
            question = question_for(run.spec, asked.options)
            described = await self._surveys(run, question, asked.options, action.devices)
            surveys, summed = list(described.values()) * (len(described) >= run.rules.min_devices), 0
            if surveys and question.masked:
                surveys, summed = await self._secure.survey(described, question.id, job.row)
            if not surveys:
                self._mailbox.post(events.JobUnprepared(run.id))
                return
            await job.build(await job.prepare(files, folder, surveys, summed), self._models, hold)
            assert job.first
            await asyncio.to_thread(self._registry.jobs.prepare, job.row, job.blobs, job.first.checkpoint)
        run = await asyncio.to_thread(Run.load, job.row, self._registry, self._store)
        await self._mailbox.deliver(events.JobPrepared(run.id, run.rules), run)

    async def _adopt(self, run: Run, action: Adopt) -> None:
        row = await asyncio.to_thread(self._registry.jobs.find, run.id)
        (sent,) = await asyncio.to_thread(self._registry.assignments.get, [action.assignment])
        with self._store.holding() as hold:
            try:
                path = await asyncio.to_thread(self._store.path, str(sent.update_blob))
                first = await self._models.build(row, run.prepared.recipe, hold, sent=path)
            except WorkerError as error:
                if error.code != Code.OTHER_MODEL:
                    raise
                self._mailbox.post(events.JobUnprepared(run.id, str(error)))
                return
            row.recipe, row.layout = first.model.recipe_blob.digest, first.layout_digest
            row.notices = [*row.notices, *first.notices]
            await asyncio.to_thread(self._registry.jobs.prepare, row, [], first.checkpoint)
        run = await asyncio.to_thread(Run.load, row, self._registry, self._store)
        await self._mailbox.deliver(events.JobPrepared(run.id, run.rules), run)

    async def _surveys(
        self, run: Run, question: Describe, options: Options, devices: tuple[str, ...]
    ) -> dict[str, Survey]:
        described, failed = {}, []
        asked = {device: asyncio.ensure_future(self._ask(device, question)) for device in devices}
        try:
            # One slow reader must not hold up those that are ready.
            for answered in itertools.islice(asyncio.as_completed(asked.values()), run.rules.min_devices):
                await answered
            await asyncio.wait(asked.values(), timeout=_GRACE_SECONDS)
            answers = {device: task.result() for device, task in asked.items() if task.done()}
        finally:
            for task in asked.values():
                task.cancel()
        for device, answer in answers.items():
            if answer is None:
                ending = Outcome.LOST, "it did not say what its data holds"
            elif answer.HasField("failure"):
                ending = outcome_of(answer.failure), reason_of(answer.failure, options.columns)
            elif survey := survey_in(answer):
                described[device] = survey
                continue
            else:
                ending = Outcome.DECLINED, "its data is past the limits"
            failed.append(events.DescriptionFailed(run.id, device, *ending))
        # A test set has shown the job to be sound, so with one it is the devices' data that must change.
        if not run.spec.data.test and all(a and a.failure.code in _JOBS_FAULTS for a in answers.values()):
            raise PotluckError(f'no device can train on "{run.spec.data.local}". On one, {failed[0].reason}.')
        for failure in failed:
            self._mailbox.post(failure)
        return described

    async def _aggregate(self, run: Run, action: Aggregate) -> None:
        last = await asyncio.to_thread(self._registry.rounds.checkpoint, run.id, action.round - 1)
        rows = await asyncio.to_thread(self._registry.assignments.get, action.assignments)
        assert last
        if lost := await asyncio.to_thread(self._store.lost, [str(row.update_blob) for row in rows]):
            gone = frozenset(row.id for row in rows if row.update_blob in lost)
            self._mailbox.post(events.Aggregated(run.id, stepped=False, lost=gone))
            return
        with self._store.holding() as hold:
            try:
                if run.rules.secure:
                    event, step = await self._secure.step(run, last, rows, hold)
                else:
                    step = await self._models.states.step(run, last, rows, hold)
                    event = events.Aggregated(run.id, step.rejected, step.checkpoint is not None)
            except WorkerError as error:
                if error.code != Code.DIVERGED:
                    raise
                raise DivergedError(
                    f"the model diverged in round {action.round} ({error}). The model of round "
                    f"{last.version} is kept. Lower the strategy's step size with `coordinator set`, "
                    "and resume the job."
                ) from None
            if event.given_up:
                log.warning("%s: round %d starts again: %s", run.spec.name, action.round, event.given_up)
            await self._mailbox.deliver(event, step)

    async def _evaluate(self, job: str, number: int) -> None:
        row = await asyncio.to_thread(self._registry.jobs.find, job)
        spec, scores = parse_spec(row.settings), {}
        for _ in range(_EVALUATION_TRIES):
            try:
                recipe, score = await self._models.evaluate(row, number)
                scores = await asyncio.to_thread(score_columns, spec, recipe, [score])
                break
            except OutageError:
                raise
            except LostBlobError as error:
                damage = await asyncio.to_thread(damage_to, job, error, self._registry, self._store)
                if damage.harm == Harm.STOP:
                    raise
                log.warning("%s: cannot evaluate round %d: %s", row.name, number, damage.message)
                break
            except PotluckError as error:  # the training is worth more than one score, so it goes on
                log.warning("%s: cannot evaluate round %d: %s", row.name, number, error)
        await asyncio.to_thread(self._registry.rounds.score, job, number, scores)
        await self._heed_patience(job, spec)
        self._mailbox.post(events.Evaluated(job, number))

    async def _heed_patience(self, job: str, spec: JobSpec) -> None:
        if patience := spec.evaluate.patience:
            best, worse = await asyncio.to_thread(self._registry.rounds.since_best, job)
            # Not on every score past it: a job that its owner runs on gets the same patience again.
            if worse and worse % patience == 0:
                self._mailbox.post(events.JobPlateaued(job, best))
