"""The optimiser and its settings, for a job that leaves them out. docs/jobs.md has the table."""

from __future__ import annotations

import math
from typing import Any

from potluck.hub import Pretrained
from potluck.inputs.base import Inputs
from potluck.job.spec import JobSpec, Training
from potluck.tasks import Task

_FEWEST_STEPS, _MOST_EPOCHS, _SMALL_DATA = 50, 20, 5000


def training_for(
    spec: JobSpec,
    task: type[Task],
    inputs: Inputs,
    pretrained: Pretrained | None,
    samples: int | None,
    classes: int,
) -> Training:
    """`samples` is what one device has, if that is known."""
    given = spec.train.model_dump(exclude_none=True, exclude={"class_weights"})
    if spec.noise_level == "sample":
        usual = _with_noise(spec, pretrained)
    elif pretrained:
        usual = _for_pretrained(spec, task, pretrained)
    else:
        usual = _from_scratch(spec, task, inputs, samples or _SMALL_DATA)
    chosen = {"loss": task.losses[0], "momentum": 0.9, "batch_size": 64, "schedule": "constant", **usual}
    if spec.data.local and task.form == "classes":
        # The classes' shares are sums over the devices, which a private job must not depend on.
        # Of two classes a device often has just one, and would then learn nothing.
        chosen["logit_adjustment"] = (
            bool(pretrained or inputs.column_names) and classes > 2 and not spec.noise_level
        )
    if given.get("optimizer", chosen["optimizer"]) != chosen["optimizer"]:
        chosen.update(
            lr={"sgd": 0.005 if pretrained else 0.05, "nlms": _nlms_rate(task)}.get(
                given["optimizer"], 0.001
            ),
            momentum=0.0 if given["optimizer"] == "nlms" else 0.9,
            head_lr=None,
        )
    chosen = {**chosen, **given}
    if chosen.get("head_lr") and "head_lr" not in given:
        chosen["head_lr"] = (
            chosen["lr"] if spec.model.tune == "head" else max(chosen["head_lr"], chosen["lr"])
        )
    if given.keys() & {"local_steps", "local_seconds"}:
        chosen.pop("local_epochs", None)
    else:
        chosen.setdefault("local_epochs", 1.0)
    return Training(**chosen)


def _with_noise(spec: JobSpec, pretrained: Pretrained | None) -> dict[str, Any]:
    """Large batches drown the noise. Clipping gives all gradients one length, so one rate suits most data."""
    usual = {"batch_size": 256, "schedule": "linear"}
    if pretrained:
        return {**usual, "optimizer": "adamw", "lr": 0.02 if spec.model.tune == "head" else 0.003}
    return {**usual, "optimizer": "sgd", "lr": 0.5}


def _nlms_rate(task: type[Task]) -> float:
    """A squared error diverges from 1 on. A logit's gradient is bounded, and fades as it is learnt."""
    return 50.0 if task.form in ("classes", "sets") else 0.5


def _for_pretrained(spec: JobSpec, task: type[Task], pretrained: Pretrained) -> dict[str, Any]:
    usual: dict[str, Any] = {
        "optimizer": "adamw",
        "clip_grad_norm": 1.0,
        "batch_size": 16 if pretrained.images else 32,
    }
    if task.generates:
        return {**usual, "batch_size": 8, "lr": 0.001 if spec.model.tune == "lora" else 5e-5}
    if spec.model.tune == "head" and pretrained.images:
        # Plain steps add up as one pass over all the data would, even where each device has a single class.
        # Momentum would carry such a device far past the point where it has learnt its class.
        own = spec.train.lr or spec.train.momentum is not None or spec.model.file
        plain = (
            {"optimizer": "sgd", "lr": 0.01}
            if own
            else {"optimizer": "nlms", "lr": _nlms_rate(task), "momentum": 0.0}
        )
        return {**plain, "batch_size": 8, "schedule": "linear"}
    usual["head_lr"] = 0.003 if pretrained.images else 0.01
    if spec.model.tune != "all":
        return {**usual, "lr": usual["head_lr"] if spec.model.tune == "head" else 5e-4}
    # Wider transformers need smaller steps, and those for images smaller still.
    attention = "num_attention_heads" in pretrained.config
    lr = (
        1e-5
        if attention and pretrained.images
        else 1e-4
        if pretrained.images or pretrained.width <= 512
        else 3e-5
    )
    return {**usual, "lr": lr}


def _from_scratch(spec: JobSpec, task: type[Task], inputs: Inputs, samples: int) -> dict[str, Any]:
    train = spec.train
    # SGD does well on classes from values of a moderate size. A rate with no optimiser is taken to be for it.
    moderate = getattr(inputs, "level", None) in ("unit", "small")
    # Adam takes full steps even on a device that has nothing to learn, as one with a single class has not.
    moderate |= bool(
        inputs.column_names and spec.data.local and spec.data.scale is not False and samples > _SMALL_DATA
    )
    if (
        (task.form == "classes" and moderate and not spec.model.weights)
        or train.lr
        or train.momentum is not None
    ):
        return {"optimizer": "sgd", "lr": 0.05}
    if train.optimizer or (len(inputs.model_shape) > 1 and not inputs.column_names):
        return {"optimizer": "adam", "lr": 0.001}
    # A few hundred rows make too few steps in one pass to get anywhere.
    epochs = min(_MOST_EPOCHS, math.ceil(_FEWEST_STEPS * (train.batch_size or 64) / samples))
    return {
        "optimizer": "adam",
        "lr": 0.003 if samples < _SMALL_DATA else 0.001,
        "local_epochs": float(epochs),
    }
