"""One real training step, so that a job which cannot train is refused before any device sees it."""

from pathlib import Path

import numpy as np

from potluck.codecs.delta import encode_delta
from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.data.shards import read_shard
from potluck.errors import PotluckError
from potluck.job.recipe import Recipe
from potluck.models.weights import cache_weights
from potluck.sandbox.admission import Engines
from potluck.text import suggest
from potluck.training.forms import TRIAL_SAMPLES, first_that_trains, trial_step
from potluck.training.memory import Fit
from protos.v1.worker_pb2 import Initialise, Initialised, Model, WorkerReply


def initialise(task: Initialise, engines: Engines) -> WorkerReply:
    recipe = Recipe.parse(task.model.recipe)
    sample = _sample(task, recipe)
    return first_that_trains(recipe, sample, lambda candidate: _try(task, candidate, sample, engines))


def _sample(task: Initialise, recipe: Recipe) -> Dataset:
    size = 1 if recipe.task.generates else min(TRIAL_SAMPLES, recipe.train.batch_size)
    if task.shard:
        shard = read_shard(Path(task.shard))
        return shard.take(np.arange(size) % len(shard))
    return recipe.inputs.example(size, recipe.targets)


def _try(task: Initialise, recipe: Recipe, sample: Dataset, engines: Engines) -> WorkerReply:
    engine = engines.open(Model(recipe=recipe.dump(), script=task.model.script, trust=task.model.trust))
    start = Path(task.starting_weights) if task.starting_weights else None
    weights, changes, notices = trial_step(engine, recipe, sample, start)
    known = ["loss", *recipe.task.metrics, *engine.evaluate(weights, Blocks.of(sample), Fit()).metrics]
    if task.metric and task.metric not in known:
        raise PotluckError(f'[evaluate] metric cannot be "{task.metric}". {suggest(task.metric, known)}')
    done = Initialised(recipe=recipe.dump(), layout=engine.layout.model_dump_json())
    if task.measure_update:
        compression = recipe.compression
        done.update_bytes = len(
            encode_delta(engine.layout, changes, 0, compression.codec, compression.ratio, 0)
        )
    del changes
    cache_weights(Path(task.output), weights)
    return WorkerReply(initialised=done, notices=notices)
