"""What the level "sample" can cover, and the steps that a round of it takes."""

from __future__ import annotations

import math

from potluck.errors import Code, PotluckError
from potluck.job.spec import ModelSpec, PrivacySpec, Training, TrainSpec
from potluck.privacy.accounting import MOST_NOISE, Steps, noise_for

_LEVEL = '[privacy] level = "sample"'


def check_coverable(model: ModelSpec, train: TrainSpec, task: str | None) -> None:
    """The coordinator asks at submit, and each device asks again."""
    if model.kind in ("torchscript", "python"):
        raise uncoverable(
            "cannot see into TorchScript or a python: model, which may mix the samples of a batch. "
            'Use a built-in model or one from the Hub, or level = "device"'
        )
    if model.kind == "hf" and model.tune == "all":
        raise uncoverable('cannot train all of a model from the Hub. Set [model] tune = "lora" or "head"')
    if task in ("forecast", "language_model"):
        raise uncoverable(
            f"cannot cover the task {task}, in which one row or document reaches many samples. "
            'Use level = "device"'
        )
    if train.local_seconds:
        raise uncoverable("pays for a fixed number of steps. Give [train] local_epochs, not local_seconds")
    if train.optimizer == "nlms":
        raise uncoverable('cannot cover [train] optimizer = "nlms", which sets its rate by the data. Use sgd')


def uncoverable(why: str) -> PotluckError:
    return PotluckError(f"{_LEVEL} {why}.", Code.NOT_COVERABLE)


def round_of(train: Training, samples: int, noise: float) -> Steps:
    """As in Opacus, a pass has a whole number of batches, and a sample is in each by that chance."""
    batches = math.ceil(samples / train.batch_size)
    return Steps(
        noise=noise, rate=1 / batches, count=train.local_steps or math.ceil((train.epochs or 1) * batches)
    )


def noise_on(privacy: PrivacySpec, train: Training, samples: int, rounds: int) -> float:
    """For a device with so many samples. Unless the job gives it, its epsilon then lasts for `rounds`."""
    if privacy.noise_multiplier is not None:
        return privacy.noise_multiplier
    assert privacy.epsilon
    each = round_of(train, samples, 0.0)
    found = noise_for(
        privacy.epsilon, privacy.risk, lambda z: Steps(noise=z, rate=each.rate, count=each.count * rounds)
    )
    return found or MOST_NOISE
