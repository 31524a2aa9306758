"""Checks a job from end to end, and only then makes it exist."""

import asyncio
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from coordinator.aggregation.strategies import check_strategy, min_updates
from coordinator.jobs.models import Models, recipe_for
from coordinator.jobs.run import Model
from coordinator.jobs.uploads import UploadedFile, Uploads
from coordinator.registry import Registry
from coordinator.registry.tables import JobRow
from coordinator.states import JobState
from coordinator.store.folder import Hold, Store
from potluck.data.dataset import Dataset
from potluck.data.shards import cut_shards
from potluck.errors import PotluckError
from potluck.job.recipe import Recipe
from potluck.job.spec import Count, JobSpec, parse_spec
from potluck.units import count
from protos.v1.device_pb2 import Manifest

# Work is handed out in whole shards, so there are enough to suit devices of very unequal speed.
_SHARDS = 128
_SMALLEST_SHARD = 16


class Submission(BaseModel):
    model_config = ConfigDict(extra="forbid")
    settings: dict[str, Any] = Field(description="The keys of a job file.")
    files: dict[Literal["train", "test"], list[UploadedFile]] = Field(
        default={},
        description="The uploads behind [data] train and test. IDX takes two: images, then labels.",
    )
    rounds: Count | None = Field(default=None, description="Stop after this many rounds, for now.")
    check: bool = Field(default=False, description="Only check the job.")


@dataclass
class Checked:
    row: JobRow
    samples: dict[str, int] = field(default_factory=dict)
    shards: list[tuple[str, str]] = field(default_factory=list)
    model: Model | None = None


class Submissions:
    def __init__(
        self, registry: Registry, store: Store, uploads: Uploads, models: Models, allowed_code: Sequence[str]
    ) -> None:
        self._registry, self._store, self._uploads, self._models = registry, store, uploads, models
        self._allowed_code = allowed_code

    async def submit(self, submission: Submission) -> Checked:
        spec = parse_spec(submission.settings)
        await asyncio.to_thread(check_strategy, spec, self._allowed_code)
        target = submission.rounds or spec.rounds
        row = JobRow(
            id=secrets.token_hex(32),
            name=spec.name,
            state=JobState.QUEUED,
            settings=spec.model_dump(mode="json", exclude_none=True),
            sources={split: [file.sha256 for file in files] for split, files in submission.files.items()},
            rounds=max(spec.rounds, target),
            target=target,
        )
        checked, first = Checked(row), None
        with self._store.holding() as hold:
            data = await asyncio.to_thread(self._read, spec, submission)
            checked.samples = {split: len(part) for split, part in data.items()}
            if data:
                first = await self._models.build(row.id, spec, _fitting_recipe(spec, data), hold)
                checked.model, row.recipe, row.layout = (
                    first.model,
                    first.model.recipe_blob.digest,
                    first.layout_digest,
                )
            if not submission.check:
                await asyncio.to_thread(_shard, spec, data, checked, hold)
                await asyncio.to_thread(
                    self._registry.jobs.add, row, checked.shards, first.checkpoint if first else None
                )
        return checked

    def _read(self, spec: JobSpec, submission: Submission) -> dict[str, Dataset]:
        data = {}
        for split in ("train", "test"):
            files = submission.files.get(split)
            if bool(files) != bool(getattr(spec.data, split)):
                raise PotluckError(f'[data] {split} and files["{split}"] go together. Give both, or neither.')
            try:
                if files:
                    data[split] = self._uploads.read(files)
            except PotluckError as error:
                raise PotluckError(f"[data] {split}: {error}") from None
        if spec.evaluate.holdout and "train" in data:
            data["train"], data["test"] = data["train"].hold_out(spec.evaluate.holdout, spec.seed)
            if not len(data["test"]):
                raise PotluckError("[evaluate] holdout leaves no sample to score on. Raise it, or add data.")
        return data


def _fewest_devices(spec: JobSpec) -> int:
    return max(spec.round.min_devices, min_updates(spec))


def _fitting_recipe(spec: JobSpec, data: dict[str, Dataset]) -> Recipe:
    leading = next(iter(data.values()))
    classes = max(part.classes for part in data.values()) if spec.evaluate.holdout else leading.classes
    recipe = recipe_for(spec, leading.shape, classes)
    for split, part in data.items():
        if misfit := recipe.misfit(part.shape, part.classes):
            raise PotluckError(
                f"[data] {split} does not fit the model: {misfit}. Prepare train and test alike, "
                "and list every class in [data] classes if train lacks some."
            )
    if "train" in data and len(leading) < 2 * _fewest_devices(spec):
        raise PotluckError(
            f"[data] train has {count(len(leading), 'sample')}, and each device needs 2. Add data."
        )
    unscaled = [split for split, part in data.items() if part.x.dtype != np.uint8 and part.x.max() > 100]
    if unscaled and any(part.x.dtype == np.uint8 for part in data.values()):
        raise PotluckError(
            f"[data] {unscaled[0]} has values over 100, which reach the model as they are, while the other "
            "file's uint8 pixels are divided by 255. Save both in the same way."
        )
    return recipe


def _shard(spec: JobSpec, data: dict[str, Dataset], checked: Checked, hold: Hold) -> None:
    for split, part in data.items():
        at_least = 1
        if split == "train":
            at_least = max(min(_SHARDS, len(part) // _SMALLEST_SHARD), _fewest_devices(spec))
        elif spec.evaluate.max_samples:
            part = part.take(np.random.default_rng(0).permutation(len(part))[: spec.evaluate.max_samples])
        manifest = Manifest(format=1)
        for content, samples in cut_shards(part, spec.seed, at_least):
            blob = hold.put(content)
            manifest.shards.add(blob=blob.to_wire(), samples=samples)
            checked.shards.append((split, blob.digest))
        setattr(checked.row, f"{split}_manifest", hold.put(manifest.SerializeToString()).digest)
