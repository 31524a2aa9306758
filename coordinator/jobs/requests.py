"""What the coordinator's worker does."""

import itertools
import json
from pathlib import Path

import torch

from coordinator.jobs.sent_model import adopt
from coordinator.jobs.trial import initialise
from potluck.data.blocks import Blocks
from potluck.job.recipe import CodeRecipe, Recipe, parse_recipe
from potluck.job.spec import ModelSpec
from potluck.models.building import Built, check_buildable
from potluck.models.sources import ModelSource
from potluck.models.vetting import check_script
from potluck.models.weights import hash_weights, load_weights
from potluck.own_code.outlines import export_weights
from potluck.prediction import Predictor
from potluck.sandbox.admission import Engines
from potluck.training.engine import Engine, LocalEngine
from potluck.training.exports import About
from potluck.training.memory import Fit
from potluck.training.onnx_export import check_exportable, export_onnx
from potluck.units import count
from protos.v1.worker_pb2 import Export, Model, Predict, WorkerReply, WorkerRequest


class Requests:
    def __init__(self) -> None:
        self._engines = Engines(torch.device("cpu"))
        self._open: tuple[Model, Engine] | None = None

    def handle(self, request: WorkerRequest) -> WorkerReply:
        if request.HasField("initialise"):
            self._open = None
            first = request.initialise
            reply = adopt(first) if first.sent else initialise(first, self._engines)
            reply.initialised.model_hash = hash_weights(load_weights(Path(request.initialise.output)))
            return reply
        if request.HasField("check_model"):
            check_buildable(ModelSpec.model_validate_json(request.check_model))
            return WorkerReply()
        if request.HasField("check_script"):
            return WorkerReply(notices=check_script(Path(request.check_script).read_bytes(), to_train=True))
        if request.HasField("evaluate"):
            task = request.evaluate
            data = Blocks.of_shards([Path(path) for path in task.shards], task.shard_samples)
            return WorkerReply(
                score=self._engine(task.model).evaluate(load_weights(Path(task.weights)), data, Fit())
            )
        if request.HasField("predict"):
            return self._predict(request.predict)
        if request.HasField("export_onnx"):
            self._export_onnx(request.export_onnx)
            return WorkerReply()
        export = request.export
        recipe, weights = parse_recipe(export.model.recipe), load_weights(Path(export.weights))
        if isinstance(recipe, CodeRecipe):
            content = export_weights(recipe, weights, export.round, export.origin, export.torchscript)
        else:
            about = About(round=export.round, origin=export.origin, recipe=recipe)
            content = self._engine(export.model).export(weights, about, export.torchscript)
        Path(export.output).write_bytes(content)
        return WorkerReply()

    def _export_onnx(self, task: Export) -> None:
        check_exportable(recipe := Recipe.parse(task.model.recipe))
        ModelSource(recipe.model).check_allowed(task.model.trust.code, "It needs --allow-code {}.")
        # The server sends a script only if it may run with no sandbox.
        if script := Path(task.model.script).read_bytes() if task.model.script else b"":
            check_script(script)
        self._open = None
        engine = LocalEngine(recipe, torch.device("cpu"), script)
        engine.layout.write(engine.model, load_weights(Path(task.weights)))
        about = About(round=task.round, origin=task.origin, recipe=recipe)
        Path(task.output).write_bytes(export_onnx(engine.model, about))

    def _predict(self, task: Predict) -> WorkerReply:
        engine, notices = self._engine(task.model), list[str]()
        assert isinstance(engine, LocalEngine)
        engine.layout.write(engine.model, load_weights(Path(task.weights)))
        predictor = Predictor(Recipe.parse(task.model.recipe), Built(engine.model.eval(), [], []))
        samples = json.loads(task.samples or "[]")
        found = (
            predictor.of_samples(samples, notices)
            if samples
            else predictor.of_files([Path(task.file)], notices)
        )
        first = [{"sample": name, **one} for name, one in itertools.islice(found, task.most)]
        if len(first) == task.most and (task.file or len(samples) > task.most):
            notices.append(f"it reads no more than {count(task.most, 'sample')}")
        return WorkerReply(text=json.dumps(first), notices=notices)

    def _engine(self, model: Model) -> Engine:
        if self._open is None or self._open[0] != model:
            self._open = None
            self._open = model, self._engines.open(model)
        return self._open[1]
