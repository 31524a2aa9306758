"""From a job's files and its devices' surveys to its shards and its first model."""

import asyncio
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coordinator.aggregation.strategies import min_updates
from coordinator.jobs.models import FirstModel, Models
from coordinator.jobs.preparation import Prepared, prepare
from coordinator.jobs.reader import read_apart
from coordinator.jobs.recipes import suited_to_job
from coordinator.registry.tables import JobRow
from coordinator.storage.blobs import Hold, Store
from potluck.data.survey import Survey
from potluck.files import hash_file
from potluck.job.parsing import parse_spec
from protos.v1.device_pb2 import Manifest
from protos.v1.worker_pb2 import Prepare, WorkerRequest

Files = Mapping[str, Sequence[Path]]


@dataclass
class Assembly:
    """It fills in `row`, and records nothing."""

    row: JobRow
    samples: dict[str, int] = field(default_factory=dict)
    skipped: dict[str, int] = field(default_factory=dict)
    data_bytes: dict[str, int] = field(default_factory=dict)
    blobs: list[tuple[str, str]] = field(default_factory=list)  # each with what it is for
    first: FirstModel | None = None

    async def prepare(
        self, files: Files, folder: str, surveys: Sequence[Survey] = (), summed: int = 0
    ) -> Prepared:
        spec = parse_spec(self.row.settings)
        task = Prepare(
            settings=spec.model_dump_json(),
            train=map(str, files.get("train", ())),
            test=map(str, files.get("test", ())),
            folder=folder,
            starting_weights=str(next(iter(files.get("weights", ())), "")),
            fewest_devices=max(spec.round.min_devices, min_updates(spec)),
            surveys=[survey.model_dump_json() for survey in surveys],
            summed=summed,
        )
        if not (task.train or task.test):  # with nothing to read, it is not worth a process
            return await asyncio.to_thread(prepare, task)
        return Prepared.model_validate_json(await read_apart(WorkerRequest(prepare=task)))

    async def build(
        self, prepared: Prepared, models: Models, hold: Hold, only_checking: bool = False
    ) -> None:
        row, self.samples = self.row, prepared.samples
        row.settings, row.choices = prepared.spec.model_dump(mode="json", exclude_none=True), prepared.choices
        if prepared.recipe is None:
            await models.check(prepared.spec)
            return
        shard = next((split.shards[0][0] for split in prepared.splits.values()), None)
        recipe = await asyncio.to_thread(suited_to_job, prepared.recipe, prepared.spec)
        self.first = first = await models.build(row, recipe, hold, shard, only_checking)
        row.recipe, row.layout, row.waiting_files = first.model.recipe_blob.digest, first.layout_digest, []
        row.notices = [*row.notices, *prepared.notices, *first.notices]
        await asyncio.to_thread(self._keep_shards, prepared, None if only_checking else hold)

    def lay_out_waiting(self, store: Store, folder: Path) -> Files:
        """The starting weights, and the test files under their own names. This blocks."""
        (folder := folder / "test").mkdir()
        waiting = zip(self.row.waiting_files, self.row.sources.get("test", ()), strict=False)
        return {
            "test": [shutil.copyfile(store.path(digest), folder / name) for name, digest in waiting],
            "weights": [*map(store.path, self.row.sources.get("weights", ()))],
        }

    def _keep_shards(self, prepared: Prepared, hold: Hold | None) -> None:
        for name, split in prepared.splits.items():
            self.skipped[name] = split.skipped
            self.data_bytes[name] = sum(path.stat().st_size for path, _ in split.shards)
            if hold:
                manifest = Manifest(format=1)
                for path, samples in split.shards:
                    blob = hold.adopt(path, hash_file(path))
                    manifest.shards.add(blob=blob.to_wire(), samples=samples)
                    self.blobs.append((name, blob.digest))
                setattr(self.row, f"{name}_manifest", hold.put(manifest.SerializeToString()).digest)
