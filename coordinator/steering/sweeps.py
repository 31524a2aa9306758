"""Runs sweeps. Each look goes by the registry alone, so a restart needs no code of its own."""

import asyncio
import logging
import math
import secrets
import tempfile
import time
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from coordinator.cover import standing
from coordinator.driver.loop import Driver
from coordinator.jobs.grid import MOST_JOBS
from coordinator.jobs.submission import APP_RUNS_WHOLE, Submission, Submissions
from coordinator.jobs.uploads import UploadedFile, Uploads
from coordinator.registry import Registry
from coordinator.registry.sweeps import Members
from coordinator.registry.tables import JobRow, MemberRow, SweepRow
from coordinator.rounds import events
from coordinator.states import JobState, has_diverged
from coordinator.steering.controls import Controls
from coordinator.storage.blobs import Hold, Store
from potluck.errors import PotluckError, StorageError, first_line
from potluck.job.limits import check_shape
from potluck.job.parsing import parse_new_job
from potluck.job.quantities import Count
from potluck.text import printable

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5


class Member(BaseModel):
    model_config = ConfigDict(extra="forbid")
    point: dict[str, Any] = Field(description="Its values of the keys that are swept.")
    job: Submission


class SweepPlan(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: str = Field(min_length=1, max_length=100)
    members: list[Member] = Field(min_length=1, max_length=MOST_JOBS)
    max_parallel: Count = 4
    halve_after: Count | None = Field(
        default=None, description="Stop the worse half after so many rounds, after twice as many, and so on."
    )


class Sweeps:
    def __init__(
        self,
        registry: Registry,
        store: Store,
        uploads: Uploads,
        submissions: Submissions,
        driver: Driver,
        controls: Controls,
    ) -> None:
        self._registry, self._store, self._uploads = registry, store, uploads
        self._submissions, self._driver, self._controls = submissions, driver, controls
        self._lock, self._added = asyncio.Lock(), asyncio.Event()

    async def add(self, plan: SweepPlan) -> SweepRow:
        name = printable(plan.name)
        sweep = SweepRow(
            id=secrets.token_hex(4),
            name=name,
            title=f"{name}, {time.strftime('%Y-%m-%d %H:%M:%S')}",
            max_parallel=plan.max_parallel,
            rung=plan.halve_after,
            state=JobState.RUNNING,
        )
        members, starts = [], dict[str, UploadedFile]()
        for place, member in enumerate(plan.members):
            check_shape(member.point)
            spec, files = parse_new_job(member.job.settings), dict(member.job.files)
            if spec.is_app:
                raise PotluckError(APP_RUNS_WHOLE)
            if (start := spec.model.job_weights) is not None:  # now, so that all begin with the same round
                starts[start] = starts.get(start) or await self._submissions.export_of(start)
                files["weights"] = [starts[start]]
            job = Submission(settings=member.job.settings, files=files, sweep=sweep.title).model_dump()
            members.append(
                MemberRow(
                    sweep_id=sweep.id,
                    place=place,
                    job_id=secrets.token_hex(32),
                    point=member.point,
                    submission=job,
                )
            )
        with self._store.holding() as hold:
            blobs = await asyncio.to_thread(self._keep_files, members, hold)
            await asyncio.to_thread(self._registry.sweeps.add, sweep, members, blobs)
        self._added.set()
        return sweep

    async def cancel(self, sweep: str) -> None:
        """Its jobs go first, so that a crash leaves none running that no sweep looks after."""
        async with self._lock:
            if (row := await asyncio.to_thread(self._registry.sweeps.find, sweep)).state != JobState.RUNNING:
                raise PotluckError(f'the sweep "{row.name}" has ended ({row.state}).')
            for _, job in await asyncio.to_thread(self._registry.sweeps.members, sweep):
                if job:
                    await self._driver.deliver(events.JobCancelled(job.id))
            await asyncio.to_thread(self._registry.sweeps.end, sweep, JobState.CANCELLED)

    async def run(self) -> None:
        troubles: dict[str, str] = {}  # by sweep, so that each is logged once
        while True:
            self._added.clear()
            try:
                going = [
                    s
                    for s in await asyncio.to_thread(self._registry.sweeps.all)
                    if s.state == JobState.RUNNING
                ]
            except StorageError:
                await asyncio.sleep(_LOOK_SECONDS)
                continue
            for sweep in going:
                try:
                    await self._look(sweep.id)
                except Exception as error:  # such as a full disk, or a job that has just been deleted
                    if troubles.get(sweep.id) != (trouble := first_line(error)):
                        log.warning("the sweep %s waits: %s", sweep.name, trouble)
                    troubles[sweep.id] = trouble
            await (asyncio.sleep(_LOOK_SECONDS) if going else self._added.wait())

    async def _look(self, reference: str) -> None:
        async with self._lock:
            if (
                sweep := await asyncio.to_thread(self._registry.sweeps.find, reference)
            ).state == JobState.RUNNING:
                await self._advance(sweep, await asyncio.to_thread(self._registry.sweeps.members, sweep.id))

    async def _advance(self, sweep: SweepRow, members: Members) -> None:
        """It starts one job at most. One that its owner has paused is waited for."""
        waiting = [member for member, job in members if not (job or member.refusal)]
        going = [(member, job) for member, job in members if job and not JobState(job.state).ended]
        if not (waiting or going):
            await asyncio.to_thread(self._registry.sweeps.end, sweep.id, JobState.FINISHED)
            return
        if dropped := [job for member, job in going if member.dropped]:
            for job in dropped:
                reason = f"its sweep stopped it after round {job.committed}, as one of the worse half"
                await self._driver.deliver(events.JobStopped(job.id, reason))
            return
        rung = sweep.rung or math.inf
        resting = [job for _, job in going if job.state == JobState.PAUSED and job.committed >= job.target]
        behind = [job for job in resting if job.committed < min(rung, job.rounds)]
        if sum(JobState(job.state).active for _, job in going) >= sweep.max_parallel:
            return
        if waiting:
            await self._submit(waiting[0], sweep.rung)
        elif behind:
            await self._controls.resume(behind[0].id, int(min(rung, behind[0].rounds)) - behind[0].committed)
        elif sweep.rung and len(resting) == len(going):
            order = await asyncio.to_thread(lambda: sorted(going, key=lambda pair: self._standing(pair[1])))
            kept = math.ceil(len(order) / 2)
            places = [member.place for member, _ in order[kept:]]
            following = 2 * sweep.rung if kept > 1 else None
            await asyncio.to_thread(self._registry.sweeps.halve, sweep.id, places, following)

    async def _submit(self, member: MemberRow, rung: int | None) -> None:
        submission = Submission.model_validate(member.submission)
        try:
            submission.rounds = rung and min(rung, parse_new_job(submission.settings).rounds)
            for file in _files(member):
                await asyncio.to_thread(
                    self._uploads.offer, await asyncio.to_thread(self._store.path, file.sha256)
                )
            await self._driver.add((await self._submissions.submit(submission, member.job_id)).row)
        except StorageError:
            raise
        except PotluckError as error:
            await asyncio.to_thread(self._registry.sweeps.refuse, member, str(error))

    def _standing(self, job: JobRow) -> tuple[float, ...]:
        (last,) = self._registry.rounds.since(job.id, job.committed)
        best = self._registry.rounds.best(job.id) or last
        state = (
            "diverged" if has_diverged(job.code, job.settings, last.test_loss, last.metrics) else job.state
        )
        return standing(state, best.scored_devices, best.merit, best.test_loss, best.train_loss)

    def _keep_files(self, members: list[MemberRow], hold: Hold) -> set[str]:
        files = {file.sha256: file for member in members for file in _files(member)}
        for file in files.values():
            with tempfile.TemporaryDirectory(dir=self._uploads.folder) as folder:
                (path,) = self._uploads.lay_out([file], Path(folder, "file"))
                hold.adopt(path, file.sha256)
        return set(files)


def _files(member: MemberRow) -> list[UploadedFile]:
    return [UploadedFile(**file) for files in member.submission["files"].values() for file in files]
