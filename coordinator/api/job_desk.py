"""What the routes under /v1 and the three plain ones both do."""

import asyncio
import secrets
import statistics
import time

from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from coordinator.api.views import JobStatus, JobSummary, RoundView, Submitted
from coordinator.damage import explained
from coordinator.jobs.submission import Submission
from coordinator.parts import Parts
from coordinator.registry.tables import JobRow
from coordinator.store.blobs import LostBlobError


async def submit_job(parts: Parts, submission: Submission) -> Submitted:
    checked = await parts.submissions.submit(submission)
    if not submission.check:
        await (await parts.driver.load(checked.row)).handled.wait()
    return Submitted.of(checked, submission.check)


async def latest_loss(parts: Parts, job: JobRow) -> float | None:
    live, losses = parts.driver.scheduler.jobs.get(job.id), []
    for assignment in live.assignments.values() if live else ():
        link = parts.links.by_device.get(assignment.worker.device)
        if assignment.loss is not None and not assignment.evaluate_only:
            losses.append(assignment.loss)
        elif link and assignment.id in link.losses:
            losses.append(link.losses[assignment.id])
    if losses:
        return statistics.median(losses)
    rounds = await asyncio.to_thread(parts.registry.rounds.since, job.id, job.committed)
    return rounds[-1].train_loss if rounds else None


async def job_status(parts: Parts, job: JobRow, since: int = 1) -> JobStatus:
    rounds = await asyncio.to_thread(parts.registry.rounds.since, job.id, since)
    best = await asyncio.to_thread(parts.registry.rounds.best, job.id)
    summary = JobSummary.of(job, parts.driver)
    return JobStatus(
        **summary.model_dump(),
        train_loss=await latest_loss(parts, job),
        best_round=best.number if best else None,
        stalled=summary.state != job.state,
        left_out=parts.driver.scheduler.left_out(job.id, time.monotonic()),
        settings=job.settings,
        sources=job.sources,
        rounds=[RoundView.model_validate(row) for row in rounds],
    )


async def model_file(parts: Parts, job: JobRow, number: int, torchscript: bool) -> FileResponse:
    output = parts.home.scratch / f"export-{secrets.token_hex(8)}"
    try:
        await parts.models.export(job, number, torchscript, output)
    except LostBlobError as error:
        raise await asyncio.to_thread(explained, job.id, error, parts.registry, parts.store) from None
    return FileResponse(
        output,
        headers={"X-Potluck-Round": str(number)},
        media_type="application/octet-stream",
        background=BackgroundTask(output.unlink),
    )


def has_lost_blobs(parts: Parts, job: JobRow) -> bool:
    """This blocks."""
    uses = parts.registry.jobs.uses(parts.registry.jobs.blobs_in_use())
    return bool(parts.store.lost(use.digest for use in uses if use.job.id == job.id))
