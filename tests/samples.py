"""Small jobs and updates for tests."""

import itertools

import numpy as np
import torch

from coordinator.first_job import SAMPLE
from potluck.codecs.delta import encode_delta
from potluck.data.options import Options
from potluck.inputs.arrays import ArrayInputs
from potluck.inputs.targets import Targets
from potluck.job.recipe import Recipe
from potluck.job.spec import CompressionSpec, ModelSpec, Training
from potluck.models.builtin import build_model
from potluck.models.layout import Layout

TRAIN, TEST = str(SAMPLE / "train.npz"), str(SAMPLE / "test.npz")
LAYOUT = Layout.of(build_model("mlp", {"hidden": [32]}, (1, 28, 28), 10))
_names = itertools.count()


def job(rounds=2, local=None, **tables):
    return {
        "name": f"job-{next(_names)}",
        "rounds": rounds,
        "model": {"name": "mlp", "args": {"hidden": [32]}},
        "data": {"local": local, "test": TEST} if local else {"train": TRAIN, "test": TEST},
        **tables,
    }


def training(**settings):
    usual = {"loss": "cross_entropy", "optimizer": "sgd", "lr": 0.05, "momentum": 0.9, "batch_size": 64}
    return Training(**{**usual, **settings})


def recipe(shape, classes=2, transform=None, **fields):
    train = fields.pop("train", training())
    task, form = ("classification", "classes") if train.loss == "cross_entropy" else ("regression", "numbers")
    usual = {
        "model": ModelSpec(name="mlp"),
        "seed": 0,
        "compression": CompressionSpec(),
        "options": Options(),
    }
    inputs, targets = ArrayInputs(shape=shape, transform=transform), Targets(form=form, size=classes)
    return Recipe(
        format=2, task_name=task, inputs=inputs, targets=targets, train=train, **{**usual, **fields}
    )


def everyone(devices, **more):
    return {"min_devices": devices, "quorum": 1.0, **more}


def local_data(folder, part, parts):
    with np.load(TRAIN) as data:
        np.savez(
            path := folder / f"part-{part}-of-{parts}.npz", x=data["x"][part::parts], y=data["y"][part::parts]
        )
    return path


def update(assignment, value=0.001, noise=False):
    """Moves every parameter of `job()`'s model by `value`, or by noise of that size."""
    torch.manual_seed(assignment.model_version)
    changes = {
        name: value * (torch.randn if noise else torch.ones)(e.shape) for name, e in LAYOUT.entries.items()
    }
    return encode_delta(LAYOUT, changes, assignment.model_version, "none")


def one_error(result, *words):
    """A command failed with one message, which holds these words."""
    assert result.returncode != 0
    errors = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    assert len(errors) == 1 and "Traceback" not in result.stderr, result.stderr
    assert all(word in errors[0] for word in words), errors[0]
