"""Checks a job from end to end, and only then makes it exist."""

import asyncio
import functools
import secrets
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from coordinator.aggregation.strategies import check_strategy, min_updates
from coordinator.jobs.models import FirstModel, Models
from coordinator.jobs.preparation import Prepared
from coordinator.jobs.reader import read_apart
from coordinator.jobs.recipes import recipe_for
from coordinator.jobs.uploads import UploadedFile, Uploads
from coordinator.registry import Registry
from coordinator.registry.tables import JobRow
from coordinator.states import JobState
from coordinator.storage.blobs import Hold, Store
from coordinator.storage.outages import Storage
from potluck.errors import OutageError, PotluckError
from potluck.files import hash_file
from potluck.job.model_names import check_allowed
from potluck.job.parsing import parse_spec
from potluck.job.recipe import Recipe
from potluck.job.spec import FILE_KEYS, Count, JobSpec
from potluck.models.vetting import check_script
from potluck.text import printable
from potluck.training.fitting import check_fit
from protos.v1.device_pb2 import Manifest
from protos.v1.worker_pb2 import Prepare, WorkerRequest


class Submission(BaseModel):
    model_config = ConfigDict(extra="forbid")
    settings: dict[str, Any] = Field(description="The keys of a job file.")
    files: dict[Literal["train", "test", "model", "weights"], list[UploadedFile]] = Field(
        default={},
        description="The uploads behind [data] train and test, and [model] file and weights. "
        "IDX and .npy take two: samples, then labels. A folder goes as a .zip or a .tar.",
    )
    rounds: Count | None = Field(default=None, description="Stop after this many rounds, for now.")
    sweep: str | None = Field(default=None, max_length=200, description="A name for jobs to compare.")
    check: bool = Field(default=False, description="Only check the job.")


@dataclass
class Checked:
    row: JobRow
    samples: dict[str, int] = field(default_factory=dict)
    skipped: dict[str, int] = field(default_factory=dict)
    data_bytes: dict[str, int] = field(default_factory=dict)
    blobs: list[tuple[str, str]] = field(default_factory=list)  # each with what it is for
    notices: list[str] = field(default_factory=list)
    first: FirstModel | None = None


def check_code(spec: JobSpec, allowed_code: Sequence[str]) -> None:
    check_strategy(spec, allowed_code)
    if spec.model.name and spec.model.kind == "python":
        check_allowed(spec.model.name, allowed_code, "Start `coordinator serve` with --allow-code {}.")


class Submissions:
    def __init__(
        self,
        registry: Registry,
        store: Store,
        storage: Storage,
        uploads: Uploads,
        models: Models,
        allowed_code: Sequence[str],
    ) -> None:
        self._registry, self._store, self._uploads, self._models = registry, store, uploads, models
        self._storage, self._allowed_code = storage, allowed_code

    async def submit(self, submission: Submission) -> Checked:
        spec = parse_spec(submission.settings)
        await asyncio.to_thread(check_code, spec, self._allowed_code)
        target = submission.rounds or spec.rounds
        row = JobRow(
            id=secrets.token_hex(32),
            name=spec.name,
            state=JobState.QUEUED,
            settings=spec.model_dump(mode="json", exclude_none=True),
            sources={
                key: [file.sha256 for file in files] for key, files in submission.files.items() if files
            },
            rounds=max(spec.rounds, target),
            target=target,
            sweep=submission.sweep and printable(submission.sweep),
        )
        checked = Checked(row)
        with self._store.holding() as hold, tempfile.TemporaryDirectory(dir=self._uploads.folder) as folder:
            files = await asyncio.to_thread(self._lay_out, spec, submission, Path(folder))
            await asyncio.to_thread(_keep_model_files, files, checked, hold)
            prepared = await _prepare(spec, files, folder)
            checked.notices += prepared.notices
            if prepared.splits or spec.model.kind == "hf":
                leading = next(iter(prepared.splits.values()), None)
                shape, shard = (leading.facts.shape, leading.shards[0][0]) if leading else ((), None)
                recipe = _fitting_recipe(spec, prepared)
                checked.first = first = await self._models.build(
                    row, recipe, hold, shape, shard, submission.check
                )
                row.recipe, row.layout = first.model.recipe_blob.digest, first.layout_digest
                checked.notices += first.notices
            await asyncio.to_thread(_keep_shards, prepared, checked, None if submission.check else hold)
            if not submission.check:
                await self._add(checked)
        return checked

    async def _add(self, checked: Checked) -> None:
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
            if bool(files) != (key in spec.files):
                raise PotluckError(f'{where} and files["{key}"] go together. Give both, or neither.')
            if len(files) > 1 and key in ("model", "weights"):
                raise PotluckError(f'files["{key}"] takes one file.')
            try:
                paths[key] = self._uploads.lay_out(files, folder / key)
            except PotluckError as error:
                raise PotluckError(f"{where}: {error}") from None
        return paths


def _keep_model_files(files: dict[str, list[Path]], checked: Checked, hold: Hold) -> None:
    for path in files["model"]:
        try:
            checked.notices += check_script(path.read_bytes(), to_train=True)
        except PotluckError as error:
            raise PotluckError(f"{path.name}: {error}") from None
    for key in ("model", "weights"):
        for path in files[key]:
            checked.blobs.append((key, hold.adopt(path, checked.row.sources[key][0]).digest))


async def _prepare(spec: JobSpec, files: dict[str, list[Path]], folder: str) -> Prepared:
    if not (files["train"] or files["test"]):
        return Prepared()
    task = Prepare(
        settings=spec.model_dump_json(),
        train=map(str, files["train"]),
        test=map(str, files["test"]),
        folder=folder,
        fewest_devices=max(spec.round.min_devices, min_updates(spec)),
    )
    return Prepared.model_validate_json(await read_apart(WorkerRequest(prepare=task)))


def _fitting_recipe(spec: JobSpec, prepared: Prepared) -> Recipe:
    recipe = recipe_for(spec, next((split.facts for split in prepared.splits.values()), None))
    check_fit(recipe, {name: split.facts for name, split in prepared.splits.items()})
    return recipe


def _keep_shards(prepared: Prepared, checked: Checked, hold: Hold | None) -> None:
    for name, split in prepared.splits.items():
        checked.samples[name], checked.skipped[name] = split.facts.samples, split.facts.skipped
        checked.data_bytes[name] = sum(path.stat().st_size for path, _ in split.shards)
        if split.facts.notice:
            checked.notices.append(f"[data] {name}: {split.facts.notice}")
        if hold:
            manifest = Manifest(format=1)
            for path, samples in split.shards:
                blob = hold.adopt(path, hash_file(path))
                manifest.shards.add(blob=blob.to_wire(), samples=samples)
                checked.blobs.append((name, blob.digest))
            setattr(checked.row, f"{name}_manifest", hold.put(manifest.SerializeToString()).digest)
