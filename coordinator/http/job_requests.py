"""What the routes under /v1 and the three plain ones both do."""

import asyncio
import secrets
import statistics
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from coordinator.components import Components
from coordinator.http.views import ChangeView, JobStatus, JobSummary, RoundView, Submitted
from coordinator.jobs.budget import spent
from coordinator.jobs.diagnosis import diagnosis
from coordinator.jobs.submission import Submission
from coordinator.registry.tables import JobRow
from coordinator.storage.blobs import LostBlobError
from coordinator.storage.damage import explained
from potluck.errors import PotluckError
from potluck.export_files import ExportFormat
from potluck.job.flower_app import is_app


async def submit_job(components: Components, submission: Submission) -> Submitted:
    checked = await components.submissions.submit(submission)
    if not submission.check:
        await components.driver.add(checked.row)
    return Submitted.of(checked, submission.check)


async def latest_loss(components: Components, job: JobRow) -> float | None:
    live, losses = components.driver.view.jobs.get(job.id), []
    for assignment in live.assignments.values() if live and not live.rules.blind else ():
        link = components.links.by_device.get(assignment.worker.device)
        if assignment.message:
            continue
        if assignment.loss is not None and not assignment.evaluate_only:
            losses.append(assignment.loss)
        elif link and assignment.id in link.losses:
            losses.append(link.losses[assignment.id])
    if losses:
        return statistics.median(losses)
    rounds = await asyncio.to_thread(components.registry.rounds.since, job.id, job.committed)
    return rounds[-1].train_loss if rounds else None


async def job_status(components: Components, job: JobRow, since: int = 1) -> JobStatus:
    rounds = await asyncio.to_thread(components.registry.rounds.since, job.id, since)
    best = await asyncio.to_thread(components.registry.rounds.best, job.id)
    summary = JobSummary.of(job, components)
    verdict = await asyncio.to_thread(diagnosis, job, best, components.registry)
    changes = await asyncio.to_thread(components.registry.jobs.changes, job.id)
    return JobStatus(
        **summary.model_dump(),
        train_loss=await latest_loss(components, job),
        epsilon=await asyncio.to_thread(spent, job, components.registry),
        best_round=best.number if best else None,
        stalled=summary.state != job.state,
        left_out=components.driver.view.left_out(job.id, time.monotonic()),
        settings=job.settings,
        given=job.given,
        choices=job.choices,
        notices=[*job.notices, *filter(None, [verdict])],
        sources=job.sources,
        changes=[ChangeView.model_validate(row) for row in changes],
        rounds=[RoundView.model_validate(row) for row in rounds],
    )


async def chosen_round(components: Components, job: JobRow, number: int | None, best: bool) -> int:
    """By default, the latest."""
    if not best:
        return job.committed if number is None else number
    if row := await asyncio.to_thread(components.registry.rounds.best, job.id):
        return row.number
    raise PotluckError(f'no round of "{job.name}" has been evaluated, so none is best. Take the latest.')


async def model_file(components: Components, job: JobRow, number: int, form: ExportFormat) -> FileResponse:
    if is_app(job.settings):
        raise PotluckError(
            "a Flower app saves its own model. `coordinator export -o FOLDER` gives its files."
        )
    return await _export(components, job, number, lambda to: components.models.export(job, number, form, to))


async def app_files(components: Components, job: JobRow) -> FileResponse:
    return await _export(components, job, job.committed, lambda to: components.apps.pack_files(job.id, to))


async def _export(
    components: Components, job: JobRow, number: int, write: Callable[[Path], Awaitable[None]]
) -> FileResponse:
    output = components.home.scratch / f"export-{secrets.token_hex(8)}"
    try:
        await write(output)
    except LostBlobError as error:
        raise await asyncio.to_thread(
            explained, job.id, error, components.registry, components.store
        ) from None
    return FileResponse(
        output,
        headers={"X-Potluck-Round": str(number)},
        media_type="application/octet-stream",
        background=BackgroundTask(output.unlink),
    )
