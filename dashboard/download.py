"""GET /download: a job's model, named by the round that it is of."""

import re
import shutil
import tempfile
from pathlib import Path

from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response

from coordinator.registry.tables import JobRow
from dashboard.live import Live
from potluck.client.http import job_path
from potluck.errors import DamagedError, NotFoundError, PotluckError
from potluck.files import hash_file
from potluck.job.flower_app import is_app


def download(request: Request) -> Response:
    folder = Path(tempfile.mkdtemp(prefix="potluck-download-"))
    tidy = BackgroundTask(shutil.rmtree, folder)
    try:
        if not (live := Live.read()):
            raise NotFoundError("this home has no registry.")
        job = live.registry.jobs.find(request.query_params.get("job") or "?")
        if live.heartbeat.running:
            file, ending = _export(live, job, "best" in request.query_params, folder)
        else:
            file, ending = _bare_weights(live, job)
    except (PotluckError, OSError) as error:
        return PlainTextResponse(f"The download failed: {error}", 400, background=tidy)
    name = re.sub(r"[^\w-]+", "-", job.name) + ending
    return FileResponse(file, filename=name, media_type="application/octet-stream", background=tidy)


def _export(live: Live, job: JobRow, best: bool, folder: Path) -> tuple[Path, str]:
    app, file = is_app(job.settings), folder / "model"
    with live.setup.client() as client:
        headers = client.download(job_path(job.id, "files" if app else "model"), file, best=best)
    return file, f"-round-{headers['X-Potluck-Round']}.{'tar' if app else 'safetensors'}"


def _bare_weights(live: Live, job: JobRow) -> tuple[Path, str]:
    """Only the coordinator can write an export."""
    if not (found := stored_weights(live, job)):
        raise PotluckError("no weights are at hand. Start the coordinator with `coordinator serve`.")
    if hash_file(found[1]) != found[1].name:
        raise DamagedError(f'the model of "{job.name}" is damaged. `coordinator serve` says what to do.')
    return found[1], f"-round-{found[0]}-bare-weights.safetensors"


def stored_weights(live: Live, job: JobRow) -> tuple[int, Path] | None:
    """The latest that are whole on this disk, with their round."""
    for number, row in sorted(live.registry.rounds.checkpoints(job.id).items(), reverse=True):
        for folder in (live.setup.home.blobs, live.setup.home.bucket_copies):
            if number and row.master and (folder / row.master).exists():
                return number, folder / row.master
    return None
