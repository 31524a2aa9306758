"""POST /train, GET /status/ID and GET /model/ID: training as a service, with no job file."""

import asyncio
import json
import re
import tempfile
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse, Response

from coordinator.components import Components
from coordinator.http.job_requests import job_status, latest_loss, model_file, submit_job
from coordinator.jobs.conversion import LABELS, MODEL, SAMPLES
from coordinator.jobs.reader import read_apart
from coordinator.jobs.submission import Submission
from coordinator.registry.tables import JobRow
from potluck.errors import PotluckError, StorageError
from protos.v1.worker_pb2 import Convert, WorkerRequest

_OF_JOB_FILES = re.compile(rf"\[data\] train: |{SAMPLES}: | For numbers, .*")
_ARRAY = {"oneOf": [{"type": "array", "items": {}}, {"type": "string", "description": "An .npy in base64."}]}
_BODY: dict[str, Any] = {
    "type": "object",
    "required": ["data", "labels"],
    "properties": {
        "data": _ARRAY,
        "labels": _ARRAY,
        "model": {"type": "string", "description": "TorchScript in base64. By default, an MLP."},
        "lr": {"type": "number", "default": 0.01},
        "epochs": {"type": "integer", "default": 3},
        "batch_size": {"type": "integer", "default": 64},
    },
}


def plain_routes(components: Components) -> APIRouter:
    router, uploads = APIRouter(tags=["plain"]), components.uploads

    def find(job: str) -> JobRow:
        return components.registry.jobs.find(job)

    Job = Annotated[JobRow, Depends(find)]
    described = {"requestBody": {"required": True, "content": {"application/json": {"schema": _BODY}}}}

    @router.post("/train", response_class=PlainTextResponse, openapi_extra=described)
    async def train(request: Request) -> str:
        """Gives the job's id."""
        with tempfile.TemporaryDirectory(dir=uploads.folder) as name:
            folder = Path(name)
            with (folder / "body").open("wb") as file:
                async for chunk in request.stream():
                    await asyncio.to_thread(file.write, chunk)
            task = Convert(body=str(folder / "body"), folder=name)
            settings = json.loads(await read_apart(WorkerRequest(convert=task)))
            names = [SAMPLES, LABELS, *([MODEL] if "file" in settings["model"] else [])]
            files = [await asyncio.to_thread(uploads.adopt, folder / file) for file in names]
        submission = Submission(settings=settings, files={"train": files[:2], "model": files[2:]})
        try:
            return str((await submit_job(components, submission)).id)
        except StorageError:
            raise
        except PotluckError as error:  # its sender has no job file, and has named no files
            raise PotluckError(_OF_JOB_FILES.sub("", str(error))) from None

    @router.get("/status/{job}", response_class=PlainTextResponse)
    async def status(job: Job, request: Request) -> Response:
        """The latest training loss, or 404 until there is one. Accept: application/json gets the rest."""
        if "application/json" in request.headers.get("accept", ""):
            return JSONResponse((await job_status(components, job)).model_dump(mode="json"))
        loss, headers = await latest_loss(components, job), {"X-Potluck-State": job.state}
        if loss is None:
            reason = (await job_status(components, job)).reason
            return PlainTextResponse(f"no loss yet: the job is {job.state} ({reason})", 404, headers)
        return PlainTextResponse(repr(loss), headers=headers)

    @router.get("/model/{job}", response_class=FileResponse)
    async def model(job: Job) -> FileResponse:
        """The current model as TorchScript."""
        return await model_file(components, job, job.committed, "torchscript")

    return router
