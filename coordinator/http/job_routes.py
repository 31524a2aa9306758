"""/v1/jobs and /v1/uploads."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Path, Query, Request
from fastapi.responses import FileResponse, PlainTextResponse
from pydantic import BaseModel, ConfigDict, Field

from coordinator.components import Components
from coordinator.http.job_requests import app_files, has_lost_blobs, job_status, model_file, submit_job
from coordinator.http.views import AssignmentView, JobStatus, JobSummary, Submitted
from coordinator.jobs.submission import APP_RUNS_WHOLE, Submission, check_code
from coordinator.registry.tables import JobRow
from coordinator.rounds import events
from coordinator.states import JobCode, JobState
from potluck.errors import PotluckError, StorageError
from potluck.job.flower_app import is_app
from potluck.job.parsing import parse_spec
from potluck.job.quantities import Count

_LARGEST = 2**31 - 1


class Resumption(BaseModel):
    model_config = ConfigDict(extra="forbid")
    rounds: Count | None = Field(default=None, description="Run this many more rounds, not all the rest.")
    total_rounds: Count | None = Field(default=None, description="A new length for the job.")


def job_routes(components: Components) -> APIRouter:
    router, registry, driver = APIRouter(tags=["jobs"]), components.registry, components.driver

    def find(job: Annotated[str, Path(description="A name, an id, or the start of an id.")]) -> JobRow:
        return registry.jobs.find(job)

    Job = Annotated[JobRow, Depends(find)]

    def find_app(job: Job) -> JobRow:
        if not is_app(job.settings):
            raise PotluckError(
                f'the job "{job.name}" is no Flower app. What a script prints stays on its device.'
            )
        return job

    App = Annotated[JobRow, Depends(find_app)]

    async def change(job: JobRow, event: events.JobEvent, allowed: bool) -> JobSummary:
        if not allowed:
            raise PotluckError(
                f'the job "{job.name}" has ended ({job.state}). `coordinator jobs` lists the others.'
            )
        if components.storage.trouble:
            raise StorageError(components.storage.trouble)
        await driver.deliver(event)
        return JobSummary.of(await asyncio.to_thread(registry.jobs.find, job.id), components)

    @router.post("/uploads", status_code=201)
    async def upload(request: Request) -> dict[str, str]:
        """The body is a file of data, a model or weights. A submission names it by the hash in the reply."""
        return {"sha256": await components.uploads.receive(request.stream())}

    @router.post("/jobs", status_code=201)
    async def submit(submission: Submission) -> Submitted:
        return await submit_job(components, submission)

    @router.get("/jobs")
    async def jobs() -> list[JobSummary]:
        return [JobSummary.of(row, components) for row in await asyncio.to_thread(registry.jobs.all)]

    @router.get("/jobs/{job}")
    async def status(job: Job, since: Annotated[int, Query(ge=0, le=_LARGEST)] = 1) -> JobStatus:
        """`since` is the first round to list."""
        return await job_status(components, job, since)

    @router.get("/jobs/{job}/rounds/{number}/assignments")
    def assignments(job: Job, number: Annotated[int, Path(ge=1, le=_LARGEST)]) -> list[AssignmentView]:
        return [AssignmentView.model_validate(row) for row in registry.assignments.of_round(job.id, number)]

    @router.post("/jobs/{job}/resume")
    async def resume(job: Job, body: Resumption | None = None) -> JobSummary:
        body = body or Resumption()
        await check_code(parse_spec(job.settings), components.models)
        if is_app(job.settings) and (body.rounds or body.total_rounds or job.state == JobState.FINISHED):
            raise PotluckError(APP_RUNS_WHOLE)
        if job.state == JobState.FINISHED and not body.rounds and (body.total_rounds or 0) <= job.committed:
            raise PotluckError(
                f'the job "{job.name}" is finished. `coordinator start-round` runs more rounds.'
            )
        if job.state in (JobState.FINISHED, JobState.FAILED):
            await driver.deliver(events.Tick())  # all that its ending caused is recorded now
            if is_app(job.settings) and await asyncio.to_thread(registry.apps.was_cut_off, job.id):
                raise PotluckError(
                    "the app has failed with messages under way, which are lost. Submit it again."
                )
            job.state = JobState.PAUSED
            await driver.add(job)
        return await change(
            job, events.JobResumed(job.id, body.rounds, body.total_rounds), not JobState(job.state).ended
        )

    @router.post("/jobs/{job}/pause")
    async def pause(job: Job) -> JobSummary:
        return await change(job, events.JobPaused(job.id), not JobState(job.state).ended)

    @router.post("/jobs/{job}/cancel")
    async def cancel(job: Job) -> JobSummary:
        """A job that has finished or failed can be cancelled if it has lost a blob, to give that up.

        So can a Flower app that has failed, which frees the replies that it would need to go on.
        """
        revivable = job.state in (JobState.FINISHED, JobState.FAILED)
        failed_app = job.state == JobState.FAILED and is_app(job.settings)
        if failed_app or (revivable and await asyncio.to_thread(has_lost_blobs, components, job)):
            ending = (
                JobState.CANCELLED,
                "cancelled by the owner",
                JobCode.NONE if failed_app else JobCode.DAMAGED,
            )
            await asyncio.to_thread(registry.jobs.save, job.id, *ending, job.target, job.rounds)
            return JobSummary.of(await asyncio.to_thread(registry.jobs.find, job.id), components)
        return await change(job, events.JobCancelled(job.id), not JobState(job.state).ended)

    @router.get("/jobs/{job}/model", response_class=FileResponse)
    async def model(
        job: Job,
        format: Literal["safetensors", "torchscript"] = "safetensors",
        round: Annotated[int | None, Query(ge=0)] = None,
        best: bool = False,
    ) -> FileResponse:
        """The master model. The header X-Potluck-Round says of which round."""
        number = job.committed if round is None else round
        if best:
            row = await asyncio.to_thread(registry.rounds.best, job.id)
            if row is None:
                raise PotluckError(
                    f'no round of "{job.name}" has been evaluated, so none is best. Export the latest.'
                )
            number = row.number
        return await model_file(components, job, number, format == "torchscript")

    @router.get("/jobs/{job}/files", response_class=FileResponse)
    async def files(job: App) -> FileResponse:
        """What a Flower app's ServerApp has written, as a tar archive of a folder files/."""
        return await app_files(components, job)

    @router.get("/jobs/{job}/log", response_class=PlainTextResponse)
    async def log(job: App) -> PlainTextResponse:
        """The end of what a Flower app's ServerApp has printed."""
        return PlainTextResponse(await components.apps.log(job.id))

    return router
