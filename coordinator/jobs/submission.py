"""Checks a job from end to end, and only then makes it exist."""

import asyncio
import functools
import re
import secrets
import tempfile
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from coordinator.aggregation.strategies import check_strategy
from coordinator.jobs.assembly import Assembly
from coordinator.jobs.budget import outlook, with_noise_settled
from coordinator.jobs.models import Models
from coordinator.jobs.own_code import app_notices, code_recipe, keep_shipped
from coordinator.jobs.uploads import UploadedFile, Uploads
from coordinator.registry import Registry
from coordinator.registry.tables import JobRow
from coordinator.states import JobState
from coordinator.storage.blobs import Hold, Store
from coordinator.storage.outages import Storage
from potluck.errors import OutageError, PotluckError, StorageError
from potluck.job.flower_app import is_app
from potluck.job.parsing import parse_new_job, parse_spec
from potluck.job.quantities import Count
from potluck.job.spec import FILE_KEYS, JobSpec
from potluck.models.sources import ModelSource
from potluck.own_code.consent import shortfall_for
from potluck.text import printable

APP_RUNS_WHOLE = "a Flower app decides its own rounds, and runs once. Start it with `coordinator submit`."
_SECURE = "secure aggregation is on: the coordinator sees only sums, of 3 machines or more"
_WITH_ROUND = re.compile(r"(.*)@(best|[0-9]{1,9})")


class Submission(BaseModel):
    model_config = ConfigDict(extra="forbid")
    settings: dict[str, Any] = Field(description="The keys of a job file.")
    files: dict[Literal["train", "test", "model", "weights", "code"], list[UploadedFile]] = Field(
        default={},
        description="The uploads behind [data] train and test, and [model] file and weights. "
        "IDX and .npy take two: samples, then labels. A folder goes as a .zip or a .tar. "
        "For [code], `code` is a .tar of the script's folder, under the name code/.",
    )
    rounds: Count | None = Field(default=None, description="Stop after this many rounds, for now.")
    sweep: str | None = Field(default=None, max_length=200, description="A name for jobs to compare.")
    check: bool = Field(default=False, description="Only check the job.")


async def check_code(spec: JobSpec, models: Models) -> None:
    allowed = list(models.trust.code)
    check_strategy(spec, allowed)
    ModelSource(spec.model).check_allowed(allowed, "Start `coordinator serve` with --allow-code {}.")
    if spec.code and spec.is_app and (shortfall := shortfall_for(spec.code.features, models.trust)):
        raise PotluckError(f"a Flower app's ServerApp runs on the coordinator, which is {shortfall}.")
    await models.states.check(spec)


class Submissions:
    def __init__(
        self,
        registry: Registry,
        store: Store,
        storage: Storage,
        uploads: Uploads,
        models: Models,
    ) -> None:
        self._registry, self._store, self._uploads, self._models = registry, store, uploads, models
        self._storage = storage

    async def submit(self, submission: Submission, job_id: str | None = None) -> Assembly:
        spec = parse_new_job(submission.settings)
        await check_code(spec, self._models)
        if spec.model.job_weights is not None and not submission.files.get("weights"):
            start = await self.export_of(spec.model.job_weights)
            submission = submission.model_copy(update={"files": {**submission.files, "weights": [start]}})
        if spec.is_app and (submission.rounds or submission.sweep):
            raise PotluckError(APP_RUNS_WHOLE)
        if spec.is_app and "seed" not in spec.model_fields_set:
            spec = spec.model_copy(update={"seed": secrets.randbits(63)})
        target, given = submission.rounds or spec.rounds, spec.model_dump(mode="json", exclude_none=True)
        spec = await asyncio.to_thread(with_noise_settled, spec, max(spec.rounds, target))
        row = JobRow(
            id=job_id or secrets.token_hex(32),
            name=spec.name,
            state=JobState.QUEUED,
            settings=spec.model_dump(mode="json", exclude_none=True),
            given=given,
            choices="",
            notices=[],
            sources={
                key: [file.sha256 for file in files] for key, files in submission.files.items() if files
            },
            rounds=max(spec.rounds, target),
            target=target,
            sweep=submission.sweep and printable(submission.sweep),
        )
        checked = Assembly(row)
        with self._store.holding() as hold, tempfile.TemporaryDirectory(dir=self._uploads.folder) as folder:
            files = await asyncio.to_thread(self._lay_out, spec, submission, Path(folder))
            for path in files["model"]:
                try:
                    row.notices += await self._models.check_script(path)
                except PotluckError as error:
                    raise error.at(path.name) from None
            await asyncio.to_thread(_keep_model_files, files, checked, hold)
            if spec.code:
                await asyncio.to_thread(_keep_code, spec, files, checked, hold)
            else:
                await checked.build(
                    await checked.prepare(files, folder), self._models, hold, submission.check
                )
            row.notices += await asyncio.to_thread(outlook, parse_spec(row.settings), row.rounds)
            row.notices += [_SECURE] * spec.secure
            if not (checked.first or submission.check):
                await asyncio.to_thread(_keep_test_files, files["test"], checked, hold)
            if not submission.check:
                await self._add(checked)
        return checked

    async def export_of(self, reference: str) -> UploadedFile:
        """Of a job, as an upload. The reference may end in @best or @ROUND."""
        name, which = (found[1], found[2]) if (found := _WITH_ROUND.fullmatch(reference)) else (reference, "")
        try:
            if not name:
                raise PotluckError('name a job, as in "job:NAME".')
            job = await asyncio.to_thread(self._registry.jobs.find, name)
            if is_app(job.settings):
                raise PotluckError(
                    f'"{job.name}" is a Flower app, which saves its own model. Name that file.'
                )
            if not (which or job.committed):
                raise PotluckError(f'the job "{job.name}" has not been trained for one round yet.')
            number = int(which) if which.isdigit() else job.committed
            if which == "best":
                if not (best := await asyncio.to_thread(self._registry.rounds.best, job.id)):
                    raise PotluckError(f'no round of "{job.name}" has been evaluated. Remove "@best".')
                number = best.number
            with tempfile.TemporaryDirectory(dir=self._uploads.folder) as folder:
                await self._models.export(
                    job, number, "safetensors", path := Path(folder, "start.safetensors")
                )
                return await asyncio.to_thread(self._uploads.adopt, path)
        except StorageError:
            raise
        except PotluckError as error:
            raise PotluckError(f"[model] weights: {error}") from None

    async def _add(self, checked: Assembly) -> None:
        """An outage refuses the job, unless it begins during the write, which may then have gone through."""
        checkpoint = checked.first.checkpoint if checked.first else None
        add = functools.partial(self._registry.jobs.add, checked.row, checked.blobs, checkpoint)
        await asyncio.to_thread(self._registry.metadata.confirm_lead)
        try:
            await asyncio.to_thread(add)
        except OutageError:
            await self._storage.insist(add)

    def _lay_out(self, spec: JobSpec, submission: Submission, folder: Path) -> dict[str, list[Path]]:
        paths, uploads = {}, {str(key): files for key, files in submission.files.items()}
        for key, where in FILE_KEYS.items():
            files = uploads.get(key, [])
            if bool(files) != (
                key in spec.files or (key == "weights" and spec.model.job_weights is not None)
            ):
                raise PotluckError(f'{where} and files["{key}"] go together. Give both, or neither.')
            if len(files) > 1 and key in ("model", "weights", "code"):
                raise PotluckError(f'files["{key}"] takes one file.')
            try:
                paths[key] = self._uploads.lay_out(files, folder / key)
            except PotluckError as error:
                raise PotluckError(f"{where}: {error}") from None
        return paths


def _keep_model_files(files: dict[str, list[Path]], checked: Assembly, hold: Hold) -> None:
    for key in ("model", "weights"):
        for path in files[key]:
            checked.blobs.append((key, digest := hold.adopt(path, checked.row.sources[key][0]).digest))
            files[key] = [hold.store.path(digest)]


def _keep_code(spec: JobSpec, files: dict[str, list[Path]], checked: Assembly, hold: Hold) -> None:
    recipe = code_recipe(spec, files)
    checked.blobs += keep_shipped(recipe, files, hold)
    checked.row.recipe = hold.put(recipe.dump().encode()).digest
    if recipe.app:
        checked.row.rounds = checked.row.target = recipe.app.rounds
        checked.row.notices += app_notices(recipe.app, spec)


def _keep_test_files(paths: list[Path], checked: Assembly, hold: Hold) -> None:
    checked.row.waiting_files = [path.name for path in paths]
    for path, digest in zip(paths, checked.row.sources.get("test", ()), strict=True):
        checked.blobs.append(("test_file", hold.adopt(path, digest).digest))
