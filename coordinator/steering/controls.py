"""Resuming, pausing, cancelling, changing and deleting a job."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from coordinator.devices.links import Links
from coordinator.driver.loop import Driver
from coordinator.jobs.changing import Change, changed_run, changed_spec
from coordinator.jobs.models import Models
from coordinator.jobs.run import Run
from coordinator.jobs.submission import APP_RUNS_WHOLE, check_code
from coordinator.registry import Registry
from coordinator.registry.tables import JobRow
from coordinator.rounds import events
from coordinator.states import JobCode, JobState
from coordinator.storage.blobs import Store
from coordinator.storage.outages import Storage
from coordinator.storage.usage import free_unused
from potluck.errors import PotluckError, StorageError
from potluck.job.flower_app import is_app
from potluck.job.parsing import parse_spec

_REVIVABLE = (JobState.FINISHED, JobState.FAILED)


class Controls:
    def __init__(
        self, registry: Registry, store: Store, storage: Storage, models: Models, driver: Driver, links: Links
    ) -> None:
        self._registry, self._store, self._storage = registry, store, storage
        self._models, self._driver, self._links = models, driver, links
        self._lock = asyncio.Lock()
        links.forget_jobs(registry.jobs.deleted())

    async def resume(self, reference: str, more: int | None = None, total: int | None = None) -> None:
        async with self._holding(reference) as job:
            await check_code(parse_spec(job.settings), self._models)
            if is_app(job.settings) and (more or total or job.state == JobState.FINISHED):
                raise PotluckError(APP_RUNS_WHOLE)
            if job.state == JobState.FINISHED and not more and (total or 0) <= job.committed:
                raise PotluckError(
                    f'the job "{job.name}" is finished. `coordinator start-round` runs more rounds.'
                )
            if job.state in _REVIVABLE:
                if is_app(job.settings) and await asyncio.to_thread(self._registry.apps.was_cut_off, job.id):
                    raise PotluckError(
                        "the app has failed with messages under way, which are lost. Submit it again."
                    )
                await asyncio.to_thread(self._registry.jobs.bring_changes_forward, job.id, job.committed + 1)
                job.state = JobState.PAUSED
                await self._driver.add(job)
            await self._tell(job, events.JobResumed(job.id, more, total))

    async def pause(self, reference: str) -> None:
        async with self._holding(reference) as job:
            await self._tell(job, events.JobPaused(job.id))

    async def cancel(self, reference: str) -> None:
        async with self._holding(reference) as job:
            failed_app = job.state == JobState.FAILED and is_app(job.settings)
            if failed_app or (job.state in _REVIVABLE and await asyncio.to_thread(self._has_lost_blobs, job)):
                code = JobCode.NONE if failed_app else JobCode.DAMAGED
                ending = JobState.CANCELLED, "cancelled by the owner", code
                await asyncio.to_thread(self._registry.jobs.save, job.id, *ending, job.target, job.rounds)
            else:
                await self._tell(job, events.JobCancelled(job.id))

    async def change(self, reference: str, keys: dict[str, Any]) -> int:
        """Gives the first round with the new settings."""
        async with self._holding(reference) as job:
            if job.state == JobState.CANCELLED:
                raise _ended(job)
            live = self._driver.view.jobs.get(job.id)
            prepared = bool(live and live.prepared)
            before = self._models.states.runs.get(job.id) or await asyncio.to_thread(
                Run.load, job, self._registry, self._store
            )
            await check_code(spec := changed_spec(before.spec, keys), self._models)
            rounds = spec.rounds if "rounds" in keys else None
            if rounds and rounds < job.committed:
                raise PotluckError(f"rounds cannot be {rounds:,}: the job has done {job.committed:,}.")
            with self._store.holding() as hold:
                change = Change(keys, before, await asyncio.to_thread(changed_run, before, spec, hold))
                if not JobState(job.state).ended:
                    event = events.JobChanged(job.id, change.after.rules, prepared, rounds)
                    await self._driver.deliver(event, change)
                else:
                    await self._change_ended(job, change, rounds)
            if change.first is None:
                raise PotluckError(f'the job "{job.name}" is just starting or ending. Try again in a moment.')
            return change.first

    async def delete(self, reference: str) -> int:
        """Gives the bytes that this has freed. After a crash, housekeeping frees them."""
        async with self._lock:
            job = await asyncio.to_thread(self._registry.jobs.find, reference)
            if not JobState(job.state).ended:  # one that has ended can go while the disk is full
                self._require_storage()
                await self._driver.deliver(events.JobCancelled(job.id))
            await self._driver.abandon(job.id)
            own = (await asyncio.to_thread(self._registry.jobs.blobs_by_job)).get(job.id, set())
            sizes = await asyncio.to_thread(self._store.shelf.sizes)
            await asyncio.to_thread(self._registry.jobs.delete, job.id)
            self._links.forget_jobs([job.id])
            await asyncio.to_thread(free_unused, self._registry, self._store)
            return sum(sizes.get(digest, 0) for digest in own - await asyncio.to_thread(self._store.digests))

    @contextlib.asynccontextmanager
    async def _holding(self, reference: str) -> AsyncIterator[JobRow]:
        async with self._lock:
            self._require_storage()
            await self._driver.deliver(events.Tick())  # all that has happened to it is recorded now
            yield await asyncio.to_thread(self._registry.jobs.find, reference)

    def _require_storage(self) -> None:
        if self._storage.trouble:
            raise StorageError(self._storage.trouble)

    async def _tell(self, job: JobRow, event: events.JobEvent) -> None:
        if JobState(job.state).ended:
            raise _ended(job)
        await self._driver.deliver(event)

    async def _change_ended(self, job: JobRow, change: Change, rounds: int | None) -> None:
        columns: dict[str, Any] = {"rounds": rounds, "target": rounds} if rounds else {}
        if revived := job.state == JobState.FINISHED and (rounds or 0) > job.committed:
            reason = "it has been given more rounds; `coordinator resume` goes on"
            columns |= {"state": JobState.PAUSED, "reason": reason, "code": JobCode.NONE}
        await asyncio.to_thread(change.record, self._registry, job.committed + 1, **columns)
        if revived:
            await self._driver.add(await asyncio.to_thread(self._registry.jobs.find, job.id))

    def _has_lost_blobs(self, job: JobRow) -> bool:
        return bool(self._store.lost(self._registry.jobs.blobs_by_job().get(job.id, ())))


def _ended(job: JobRow) -> PotluckError:
    return PotluckError(f'the job "{job.name}" has ended ({job.state}). `coordinator jobs` lists the others.')
