"""What the coordinator's worker does."""

import warnings
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn

from potluck.data.dataset import Dataset
from potluck.data.shards import read_shard
from potluck.errors import PotluckError, first_line
from potluck.job.recipe import Recipe
from potluck.job.spec import TrainSpec
from potluck.models.layout import Layout
from potluck.models.weights import dump_weights, load_weights
from potluck.training.batches import Batches
from potluck.training.evaluation import evaluate
from potluck.training.loop import train
from potluck.training.model import model_for
from protos.v1.worker_pb2 import Export, Initialise, WorkerReply, WorkerRequest

_CPU = torch.device("cpu")


def handle(request: WorkerRequest) -> WorkerReply:
    if request.HasField("initialise"):
        return WorkerReply(layout=_initialise(request.initialise).model_dump_json())
    if request.HasField("evaluate"):
        parts = (Batches(read_shard(Path(path)), _CPU) for path in request.evaluate.shards)
        return WorkerReply(score=evaluate(_load(request.evaluate.recipe, request.evaluate.weights), parts))
    _export(request.export)
    return WorkerReply()


def _initialise(task: Initialise) -> Layout:
    recipe = Recipe.parse(task.recipe)
    try:
        model = model_for(recipe)
        layout = Layout.of(model)
        weights = layout.read(model)
        # One real step, so that a job which cannot train is refused before any device sees it.
        size = min(2, recipe.train.batch_size)
        sample = Dataset(np.ones((size, *recipe.input_shape), np.float32), np.zeros(size, np.int64))
        train(model, Batches(sample, _CPU), TrainSpec(batch_size=size), seed=0)
    except (RuntimeError, ValueError, TypeError, MemoryError) as error:
        raise PotluckError(
            f"the model {recipe.model.name} cannot train on samples of shape {list(recipe.input_shape)} "
            f"({first_line(error)}). Check [model] args and [train] batch_size."
        ) from None
    Path(task.output).write_bytes(dump_weights(weights))
    return layout


def _load(recipe: str, weights: str) -> nn.Module:
    model = model_for(Recipe.parse(recipe))
    Layout.of(model).write(model, load_weights(Path(weights)))
    return model.eval()


def _export(task: Export) -> None:
    model = _load(task.recipe, task.weights)
    if task.torchscript:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # deprecated, but the only format that loads across versions
            torch.jit.script(model).save(task.output)
    else:
        state = {name: tensor.clone() for name, tensor in model.state_dict().items()}  # unties them
        Path(task.output).write_bytes(safetensors.torch.save(state, metadata={"format": "pt"}))
