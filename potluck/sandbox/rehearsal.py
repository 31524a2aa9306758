"""Loads all that training will need, while a sandbox can still open files."""

from __future__ import annotations

import functools

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from torch import nn

from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.data.options import Options
from potluck.inputs.arrays import ArrayInputs
from potluck.inputs.table import Feature, TableInputs
from potluck.inputs.targets import Targets
from potluck.inputs.transform import Transform
from potluck.job.recipe import Recipe
from potluck.job.spec import CompressionSpec, ModelSpec, Training
from potluck.models.torchscript import dump_script
from potluck.tasks import NAMES, task_named
from potluck.training.engine import LocalEngine
from potluck.training.exports import About, Prepared
from potluck.training.loop import Plan
from potluck.training.memory import Fit


def small_recipe(model: ModelSpec, inputs: ArrayInputs) -> Recipe:
    return Recipe(
        format=2,
        task_name="classification",
        model=model,
        inputs=inputs,
        targets=Targets(form="classes", size=2),
        options=Options(),
        seed=0,
        train=Training(
            loss="cross_entropy",
            optimizer="sgd",
            lr=0.1,
            momentum=0.9,
            batch_size=2,
            keep_optimizer=True,
            clip_grad_norm=1.0,
        ),
        compression=CompressionSpec(),
    )


def rehearse(device: torch.device, checkpointing: bool) -> None:
    """Takes a model of our own through all that a job's may ask for."""
    data = Blocks.of(Dataset(np.ones((6, 8, 8), np.uint8), np.zeros(6, np.int64)))
    transform = Transform(resize=[6, 6], crop=[4, 4], flip=True, resized_crop=0.5, colour=0.1, rotation=5.0)
    recipe = small_recipe(ModelSpec(file="rehearsal"), ArrayInputs(shape=(1, 4, 4), transform=transform))
    for name in NAMES:
        task_named(name)
    engine = LocalEngine(recipe, device, _script())
    weights = engine.first_weights()
    for optimizer, fit in (("sgd", Fit()), ("adamw", Fit(checkpointing=checkpointing))):
        plan = Plan(spec=recipe.train.model_copy(update={"optimizer": optimizer}), seed=0, fit=fit)
        state = engine.train(weights, data, plan, {}, lambda *_: True).optimizer_state
        engine.train(
            weights, data, plan, safetensors.torch.load(safetensors.torch.save(state)), lambda *_: False
        )
    engine.check(weights, data, spare=1 << 40)
    _recurrent_and_attending(device)
    engine.evaluate(weights, data, Fit())
    for torchscript in (True, False):
        engine.export(weights, About(round=0, recipe=recipe), torchscript)
    # TorchScript reads a layer's source the first time that it compiles it.
    table = recipe.model_copy(update={"inputs": TableInputs(features=[Feature(name="x", kind="number")])})
    dump_script(Prepared(table, nn.Linear(1, 2)))


@functools.lru_cache(maxsize=1)
def _script() -> bytes:
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout()
    return dump_script(nn.Sequential(*layers, nn.Linear(2, 2)))


def _recurrent_and_attending(device: torch.device) -> None:
    """cuDNN has these in a library of their own, which it opens at the first use."""
    x = nn.LSTM(8, 8).to(device)(torch.ones(2, 2, 8, device=device))[0]
    nn.MultiheadAttention(8, 1).to(device)(x, x, x, need_weights=False)[0].sum().backward()
