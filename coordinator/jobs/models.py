"""Builds, scores and exports jobs' models, through the worker process."""

import asyncio
import contextlib
import hashlib
import json
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from coordinator.aggregation.strategies import check_memory
from coordinator.jobs.model_states import ModelStates
from coordinator.jobs.run import Model, read_manifest
from coordinator.registry import Registry
from coordinator.registry.tables import CheckpointRow, JobRow
from coordinator.storage.blobs import Hold, Store
from potluck.errors import PotluckError
from potluck.export_files import ExportFormat
from potluck.files import hash_file
from potluck.job.parsing import parse_spec
from potluck.job.recipe import AnyRecipe, Recipe, parse_recipe
from potluck.job.spec import JobSpec
from potluck.models.layout import Layout
from potluck.transport.worker import WorkerProcess
from protos.v1 import worker_pb2
from protos.v1.device_pb2 import Score
from protos.v1.worker_pb2 import Evaluate, Export, Initialise, Predict, WorkerReply, WorkerRequest


class FirstModel(NamedTuple):
    model: Model
    layout_digest: str
    checkpoint: CheckpointRow
    update_bytes: int
    notices: list[str]


class Models:
    def __init__(self, registry: Registry, store: Store, scratch: Path, trust: worker_pb2.Trust) -> None:
        self._registry, self._store, self.scratch, self.trust = registry, store, scratch, trust
        self.worker = WorkerProcess("coordinator.jobs.worker")
        self.states = ModelStates(registry, store, scratch)

    async def check_script(self, path: Path) -> list[str]:
        """Gives notices for the owner."""
        return list((await self.worker.call(WorkerRequest(check_script=str(path)))).notices)

    async def check(self, spec: JobSpec) -> None:
        """As far as that can be done before the data is known."""
        await self.worker.call(WorkerRequest(check_model=spec.model.model_dump_json()))

    async def build(
        self,
        job: JobRow,
        recipe: AnyRecipe,
        hold: Hold,
        shard: Path | None = None,
        measure: bool = False,
        sent: Path | None = None,
    ) -> FirstModel:
        """A trial step takes its samples from `shard`, or makes some up. A script's model is `sent`."""
        spec = parse_spec(job.settings)
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            output = Path(folder) / "weights"
            task = Initialise(
                model=await self._model(job, recipe.dump()),
                output=str(output),
                starting_weights=await self._source(job, "weights"),
                shard=str(shard or ""),
                metric=spec.evaluate.metric,
                measure_update=measure,
                sent=str(sent or ""),
            )
            reply = await self.worker.call(WorkerRequest(initialise=task))
            done = reply.initialised
            layout = Layout.model_validate_json(done.layout)
            check_memory(spec, layout.parameter_count)
            buffers = [layout.entries[name] for name in layout.names("buffer")]
            if spec.noise_level and any("float" in e.dtype_name and not e.unbounded for e in buffers):
                raise PotluckError(
                    f"[privacy] cannot cover the BatchNorm statistics of "
                    f"{spec.code.script if spec.code else spec.model}. "
                    "Use a model with none, such as mlp or lenet."
                )

            def store() -> FirstModel:
                digest = hold.adopt(output, hash_file(output)).digest
                first = CheckpointRow(
                    job_id=job.id,
                    version=0,
                    master=digest,
                    published=digest,
                    published_hash=done.model_hash.hex(),
                )
                model = Model(parse_recipe(done.recipe), hold.put(done.recipe.encode()), layout)
                return FirstModel(
                    model,
                    hold.put(done.layout.encode()).digest,
                    first,
                    done.update_bytes,
                    list(reply.notices),
                )

            return await asyncio.to_thread(store)

    async def evaluate(self, job: JobRow, number: int) -> tuple[Recipe, Score]:
        async with self._master(job, number) as (recipe, weights):
            shards = await asyncio.to_thread(read_manifest, self._store, job.test_manifest)
            task = Evaluate(
                model=await self._model(job, recipe),
                weights=weights,
                shards=[await self._path(shard.blob.sha256.hex()) for shard in shards],
                shard_samples=[shard.samples for shard in shards],
            )
            return Recipe.parse(recipe), (await self.worker.call(WorkerRequest(evaluate=task))).score

    async def export(self, job: JobRow, number: int, form: ExportFormat, output: Path) -> None:
        if form == "onnx" and "code" in job.settings:
            raise PotluckError("only the job's own code can build its model. Export it as .safetensors.")
        if form == "onnx" and "model" in job.sources and not self.trust.unsandboxed_models:
            raise PotluckError(
                "turning TorchScript into ONNX runs it with no sandbox. If you trust it, start the "
                "coordinator with --allow-unsandboxed-models. Or export it as .pt."
            )
        async with self._export(job, number, output) as task:
            task.torchscript = form == "torchscript"
            await self.worker.call(
                WorkerRequest(export_onnx=task) if form == "onnx" else WorkerRequest(export=task)
            )

    async def recipe_to_try(self, job: JobRow) -> Recipe:
        if "code" in job.settings:
            raise PotluckError("only the job's own code can run its model. Load the export into that.")
        if "model" in job.sources:
            raise PotluckError("TorchScript is not tried here. Give its export to `edge-agent predict`.")
        return Recipe.parse(await self._recipe(job))

    async def predict(self, job: JobRow, number: int, task: Predict) -> WorkerReply:
        """`task` has the samples."""
        async with self._master(job, number) as (recipe, weights):
            task.MergeFrom(Predict(model=await self._model(job, recipe), weights=weights))
            return await self.worker.call(WorkerRequest(predict=task))

    async def _recipe(self, job: JobRow) -> str:
        if not (job.recipe and job.layout):
            raise PotluckError(f'the job "{job.name}" has no model yet: no device has taken it up.')
        return Path(await self._path(job.recipe)).read_text("utf-8")

    async def _model(self, job: JobRow, recipe: str) -> worker_pb2.Model:
        return worker_pb2.Model(recipe=recipe, script=await self._source(job, "model"), trust=self.trust)

    async def _source(self, job: JobRow, key: str) -> str:
        return await self._path(job.sources[key][0]) if key in job.sources else ""

    async def _path(self, digest: str) -> str:
        return str(await asyncio.to_thread(self._store.path, digest))

    @contextlib.asynccontextmanager
    async def _export(self, job: JobRow, number: int, output: Path) -> AsyncIterator[Export]:
        async with self._master(job, number) as (recipe, weights):
            model = await self._model(job, recipe)
            yield Export(model=model, weights=weights, output=str(output), round=number, origin=_origin(job))

    @contextlib.asynccontextmanager
    async def _master(self, job: JobRow, number: int) -> AsyncIterator[tuple[str, str]]:
        recipe = await self._recipe(job)
        async with self.states.master(job.id, number) as weights:
            yield recipe, str(weights)


def _origin(job: JobRow) -> str:
    """Not its id, so that the same job run again gives the same file."""
    shaping = [job.sources, *(job.settings.get(table) for table in ("round", "strategy", "privacy"))]
    return hashlib.sha256(json.dumps(shaping, sort_keys=True).encode()).hexdigest()[:16]
