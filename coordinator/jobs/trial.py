"""One real training step, so that a job which cannot train is refused before any device sees it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from potluck.codecs.delta import encode_delta
from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.data.shards import read_shard
from potluck.errors import DivergedError, PotluckError
from potluck.job.recipe import Recipe
from potluck.models.hub import model_folder
from potluck.models.starting import check_order, overlay
from potluck.models.torchscript import cause_of
from potluck.models.weights import cache_weights
from potluck.sandbox.admission import Engines
from potluck.training.loop import Plan
from potluck.training.memory import Fit
from protos.v1.worker_pb2 import Initialise, Initialised, Model, WorkerReply

_SAMPLES = 8


def initialise(task: Initialise, engines: Engines) -> WorkerReply:
    recipe = Recipe.parse(task.model.recipe)
    if recipe.model.kind == "hf":
        args = {**recipe.model.args, "revision": model_folder(recipe.model).name}
        recipe = recipe.model_copy(update={"model": recipe.model.model_copy(update={"args": args})})
    if task.starting_weights:
        check_order(Path(task.starting_weights), recipe)
    sample, troubles = _sample(task, recipe), []
    for candidate in _candidates(recipe, sample):
        try:
            return _try(task, candidate, sample, engines)
        except DivergedError:
            raise PotluckError(
                "the loss is not finite at the very first step. Check the model and scale the data."
            ) from None
        except (PotluckError, OSError):
            raise
        except Exception as error:  # an owner's model may raise anything
            troubles.append(f"samples of shape {list(candidate.input_shape)} ({cause_of(error)[:300]})")
    advice = (
        "Check the model against the data."
        if recipe.model.file
        else "Check [model] args and [train] batch_size."
    )
    raise PotluckError(f"the model {recipe.model} cannot train on {troubles[0]}. {advice}")


def _sample(task: Initialise, recipe: Recipe) -> Dataset:
    size = min(_SAMPLES, recipe.train.batch_size)
    if task.shard:
        shard = read_shard(Path(task.shard))
        return shard.take(np.arange(size) % len(shard))
    if recipe.train.targets == "tokens":
        return Dataset(np.ones((1, recipe.input_shape[0] + 1), np.int32), np.zeros(1, np.int64))
    numbers = recipe.train.targets == "numbers"
    y = np.zeros((size, recipe.classes), np.float32) if numbers else np.zeros(size, np.int64)
    return Dataset(np.ones((size, *task.shape), np.float32), y)


def _candidates(recipe: Recipe, sample: Dataset) -> Iterator[Recipe]:
    """An owner's own model does not say what it takes, so the likely forms are tried in turn."""
    own = recipe.model.kind in ("torchscript", "python") and not (
        recipe.transform and recipe.transform.spatial
    )
    stored = {"input_shape": sample.shape, "as_stored": True}
    if own and recipe.model.file and not recipe.transform and sample.shape != recipe.input_shape:
        yield recipe.model_copy(update=stored)
    yield recipe
    if own and not recipe.transform and (sample.x == np.floor(sample.x)).all():  # for an embedding
        yield recipe.model_copy(update={**stored, "whole_numbers": True})


def _try(task: Initialise, recipe: Recipe, sample: Dataset, engines: Engines) -> WorkerReply:
    engine = engines.open(Model(recipe=recipe.dump(), script=task.model.script, trust=task.model.trust))
    weights, data = engine.first_weights(), Blocks.of(sample)
    notices = overlay(weights, Path(task.starting_weights)) if task.starting_weights else []
    changes = engine.train(
        weights, data, Plan(spec=recipe.train.in_steps(1), seed=0), {}, lambda *_: True
    ).changes
    engine.evaluate(weights, data, Fit())
    done = Initialised(recipe=recipe.dump(), layout=engine.layout.model_dump_json())
    if task.measure_update:
        compression = recipe.compression
        done.update_bytes = len(
            encode_delta(engine.layout, changes, 0, compression.codec, compression.ratio, 0)
        )
    del changes
    cache_weights(Path(task.output), weights)
    return WorkerReply(initialised=done, notices=notices)
