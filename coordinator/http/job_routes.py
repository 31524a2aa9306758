"""/v1/jobs and /v1/uploads."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request
from fastapi.responses import FileResponse, PlainTextResponse
from pydantic import BaseModel, ConfigDict, Field

from coordinator.components import Components
from coordinator.http.job_requests import app_files, chosen_round, job_status, model_file, submit_job
from coordinator.http.views import (
    AssignmentView,
    Deleted,
    JobChanged,
    JobListed,
    JobStatus,
    JobSummary,
    Submitted,
)
from coordinator.jobs.submission import Submission
from coordinator.registry.tables import JobRow
from coordinator.storage.usage import disk_by_job
from potluck.errors import PotluckError
from potluck.export_files import ExportFormat
from potluck.job.flower_app import is_app
from potluck.job.quantities import Count

_LARGEST = 2**31 - 1


class Resumption(BaseModel):
    model_config = ConfigDict(extra="forbid")
    rounds: Count | None = Field(default=None, description="Run this many more rounds, not all the rest.")
    total_rounds: Count | None = Field(default=None, description="A new length for the job.")


class Changes(BaseModel):
    model_config = ConfigDict(extra="forbid")
    keys: dict[str, Any] = Field(
        min_length=1,
        max_length=100,
        description='New values, such as {"train.lr": 0.01}. Null removes a key.',
    )


def job_routes(components: Components) -> APIRouter:
    router, registry, controls = APIRouter(tags=["jobs"]), components.registry, components.controls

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

    async def summary(job: JobRow) -> JobSummary:
        return JobSummary.of(await asyncio.to_thread(registry.jobs.find, job.id), components)

    @router.post("/uploads", status_code=201)
    async def upload(request: Request) -> dict[str, str]:
        """The body is a file of data, a model or weights. A submission names it by the hash in the reply."""
        return {"sha256": await components.uploads.receive(request.stream())}

    @router.post("/jobs", status_code=201)
    async def submit(submission: Submission) -> Submitted:
        return await submit_job(components, submission)

    @router.get("/jobs")
    async def jobs(disk: bool = False) -> list[JobListed]:
        sizes = await asyncio.to_thread(disk_by_job, registry, components.store) if disk else {}
        return [
            JobListed(
                **dict(JobSummary.of(row, components)), disk_bytes=sizes.get(row.id, 0) if disk else None
            )
            for row in await asyncio.to_thread(registry.jobs.all)
        ]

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
        await controls.resume(job.id, body.rounds, body.total_rounds)
        return await summary(job)

    @router.post("/jobs/{job}/set")
    async def change(job: Job, body: Changes) -> JobChanged:
        first = await controls.change(job.id, body.keys)
        return JobChanged(**dict(await summary(job)), from_round=first)

    @router.post("/jobs/{job}/delete")
    async def delete(job: Job) -> Deleted:
        """A job that has not ended is cancelled first."""
        return Deleted(id=job.id, name=job.name, freed_bytes=await controls.delete(job.id))

    @router.post("/jobs/{job}/pause")
    async def pause(job: Job) -> JobSummary:
        await controls.pause(job.id)
        return await summary(job)

    @router.post("/jobs/{job}/cancel")
    async def cancel(job: Job) -> JobSummary:
        """A job that has finished or failed can be cancelled if it has lost a blob, to give that up.

        So can a Flower app that has failed, which frees the replies that it would need to go on.
        """
        await controls.cancel(job.id)
        return await summary(job)

    @router.get("/jobs/{job}/model", response_class=FileResponse)
    async def model(
        job: Job,
        format: ExportFormat = "safetensors",
        round: Annotated[int | None, Query(ge=0)] = None,
        best: bool = False,
    ) -> FileResponse:
        """The master model. The header X-Potluck-Round says of which round."""
        number = await chosen_round(components, job, round, best)
        return await model_file(components, job, number, format)

    @router.get("/jobs/{job}/files", response_class=FileResponse)
    async def files(job: App) -> FileResponse:
        """What a Flower app's ServerApp has written, as a tar archive of a folder files/."""
        return await app_files(components, job)

    @router.get("/jobs/{job}/log", response_class=PlainTextResponse)
    async def log(job: App) -> PlainTextResponse:
        """The end of what a Flower app's ServerApp has printed."""
        return PlainTextResponse(await components.apps.log(job.id))

    return router
