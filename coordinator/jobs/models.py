"""Builds, scores and exports jobs' models, through the worker process."""

import asyncio
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from coordinator.aggregation.strategies import Feed, check_memory, feed_of
from coordinator.jobs.run import Model, read_manifest
from coordinator.registry import Registry
from coordinator.registry.rounds import KEPT_MASTERS
from coordinator.registry.tables import CheckpointRow, JobRow
from coordinator.store.folder import Hold, Store
from potluck.errors import NotFoundError, PotluckError
from potluck.files import hash_file
from potluck.job.recipe import Recipe, arranged
from potluck.job.spec import CompressionSpec, JobSpec
from potluck.models.layout import Layout
from potluck.models.weights import hash_weights, load_weights
from potluck.transport.worker import WorkerProcess
from protos.v1.device_pb2 import Score
from protos.v1.worker_pb2 import Evaluate, Export, Initialise, WorkerRequest


class FirstModel(NamedTuple):
    model: Model
    layout_digest: str
    checkpoint: CheckpointRow


def recipe_for(spec: JobSpec, shape: tuple[int, ...], classes: int) -> Recipe:
    compared = feed_of(spec) != Feed.MEAN
    return Recipe(
        format=1,
        model=spec.model,
        input_shape=arranged(shape),
        classes=len(spec.data.classes) if spec.data.classes else max(2, classes),
        seed=spec.seed,
        train=spec.train,
        # The median of sparse or low-rank updates says little, and a residual would carry one
        # round's data into the next.
        compression=CompressionSpec(codec="int8")
        if compared and spec.compression.codec == "auto"
        else spec.compression,
        keep_residual=not compared,
        local=spec.data.local,
        holdout=spec.evaluate.holdout if spec.data.local else None,
    )


def recipe_from_offers(spec: JobSpec, offers: Iterable[dict[str, Any]]) -> Recipe:
    """For local data with no test set: the commonest shape, and every class seen with it."""
    seen = [(arranged(tuple(offer["shape"])), offer["classes"]) for offer in offers]
    shape = Counter(shape for shape, _ in seen).most_common(1)[0][0]
    return recipe_for(spec, shape, max(classes for other, classes in seen if other == shape))


class Models:
    def __init__(self, registry: Registry, store: Store, scratch: Path) -> None:
        self._registry, self._store, self._scratch = registry, store, scratch
        self.worker = WorkerProcess("coordinator.jobs.worker")

    async def build(self, job: str, spec: JobSpec, recipe: Recipe, hold: Hold) -> FirstModel:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            output = Path(folder) / "weights"
            reply = await self.worker.call(
                WorkerRequest(initialise=Initialise(recipe=recipe.dump(), output=str(output)))
            )

            layout = Layout.model_validate_json(reply.layout)
            check_memory(spec, layout.parameter_count)
            if spec.privacy and any(
                layout.entries[n].dtype.is_floating_point for n in layout.names("buffer")
            ):
                raise PotluckError(
                    f"[privacy] cannot cover the BatchNorm statistics of {spec.model.name}. Use mlp or lenet."
                )

            def store() -> FirstModel:
                published_hash = hash_weights(load_weights(output)).hex()
                digest = hold.adopt(output, hash_file(output)).digest
                first = CheckpointRow(
                    job_id=job, version=0, master=digest, published=digest, published_hash=published_hash
                )
                model = Model(recipe, hold.put(recipe.dump().encode()), layout)
                return FirstModel(model, hold.put(reply.layout.encode()).digest, first)

            return await asyncio.to_thread(store)

    async def evaluate(self, job: JobRow, number: int) -> Score:
        with self._store.holding() as hold:
            recipe, weights = await asyncio.to_thread(self._master, job, number, hold)
            shards = [
                str(self._store.path(s.blob.sha256.hex()))
                for s in read_manifest(self._store, job.test_manifest)
            ]
            task = Evaluate(recipe=recipe, weights=weights, shards=shards)
            return (await self.worker.call(WorkerRequest(evaluate=task))).score

    async def export(self, job: JobRow, number: int, torchscript: bool, output: Path) -> None:
        with self._store.holding() as hold:
            recipe, weights = await asyncio.to_thread(self._master, job, number, hold)
            task = Export(recipe=recipe, weights=weights, torchscript=torchscript, output=str(output))
            await self.worker.call(WorkerRequest(export=task))

    def _master(self, job: JobRow, number: int, hold: Hold) -> tuple[str, str]:
        if not job.recipe:
            raise PotluckError(f'the job "{job.name}" has no model yet: no device has offered its data.')
        with self._store.unswept():
            rows = self._registry.rounds.checkpoints(job.id)
            kept = {version: hold.keep(row.master) for version, row in rows.items() if row.master}
        if number not in kept:
            raise NotFoundError(
                f"there is no model for round {number}. The last {KEPT_MASTERS} and the best are kept: "
                f"rounds {', '.join(map(str, sorted(kept)))}."
            )
        return self._store.path(job.recipe).read_text("utf-8"), str(kept[number])
