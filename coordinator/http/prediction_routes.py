"""Trying a job's model on a few samples, with no export."""

import asyncio
import json
import tempfile
from pathlib import Path
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from coordinator.components import Components
from coordinator.http.job_requests import chosen_round
from coordinator.jobs.uploads import UploadedFile
from potluck.errors import PotluckError
from protos.v1.worker_pb2 import Predict

_MOST_SAMPLES, _MOST_CHARACTERS = 100, 1_000_000


class InputsView(BaseModel):
    kind: str
    columns: list[str] | None
    description: str


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid")
    samples: list[str | dict[str, str | int | float | None]] = Field(
        default=[], max_length=_MOST_SAMPLES, description="Texts, or rows by their columns."
    )
    file: UploadedFile | None = Field(default=None, description="An upload: a photo, a table or an array.")
    best: bool = False


class Answer(BaseModel):
    round: int
    predictions: list[dict[str, Any]]
    notices: list[str]


def prediction_routes(components: Components) -> APIRouter:
    router, jobs, models = APIRouter(tags=["jobs"]), components.registry.jobs, components.models

    @router.get("/jobs/{job}/inputs")
    async def inputs(job: str) -> InputsView:
        """What the model takes."""
        taken = (await models.recipe_to_try(await asyncio.to_thread(jobs.find, job))).inputs
        return InputsView(kind=taken.kind, columns=taken.column_names, description=taken.describe())

    @router.post("/jobs/{job}/predict")
    async def predict(job: str, body: Question) -> Answer:
        row = await asyncio.to_thread(jobs.find, job)
        recipe = await models.recipe_to_try(row)
        if bool(body.samples) == bool(body.file):
            raise PotluckError("give either samples or a file.")
        if body.samples and recipe.inputs.kind == "arrays":  # it would take a text for a path here
            raise PotluckError("this model takes photos or arrays. Upload a file.")
        task = Predict(samples=json.dumps(body.samples) if body.samples else "", most=_MOST_SAMPLES)
        if len(task.samples) > _MOST_CHARACTERS:
            raise PotluckError(f"the samples may have {_MOST_CHARACTERS:,} characters. Send fewer.")
        if recipe.task.generates:  # each holds up the scoring of rounds for seconds
            task.most = 1
        number = await chosen_round(components, row, None, body.best)
        with tempfile.TemporaryDirectory(dir=components.home.scratch) as scratch:
            folder = Path(scratch) / "samples"
            if body.file:
                task.file = str((await asyncio.to_thread(components.uploads.lay_out, [body.file], folder))[0])
            try:
                reply = await models.predict(row, number, task)
            except PotluckError as error:
                raise PotluckError(str(error).replace(f"{folder}/", "")) from None
        predictions = json.loads(reply.text)
        for one in predictions:
            one["sample"] = one["sample"].removeprefix(f"{folder}/")
        return Answer(round=number, predictions=predictions, notices=list(reply.notices))

    return router
