"""A job's trial step, which also finds the form in which its model takes the samples."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, Iterator, TypeVar

import numpy as np

from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.errors import DivergedError, PotluckError
from potluck.inputs.arrays import ArrayInputs
from potluck.inputs.table import TableInputs
from potluck.job.recipe import Recipe
from potluck.memory import spare_memory
from potluck.models.layout import Weights
from potluck.models.sources import ModelSource
from potluck.models.starting import overlay
from potluck.models.torchscript import cause_of
from potluck.training.engine import Engine
from potluck.training.loop import Plan

T = TypeVar("T")
TRIAL_SAMPLES = 8


def trial_step(
    engine: Engine, recipe: Recipe, sample: Dataset, start: Path | None, *, check: bool = False
) -> tuple[Weights, Weights, list[str]]:
    """The first weights, a step's changes to them, and notices. `check` tries the device against the CPU."""
    weights, data = engine.first_weights(), Blocks.of(sample)
    notices = overlay(weights, start, recipe) if start else engine.notices
    if check and (fallback := engine.check(weights, data, spare_memory())):
        notices = [*notices, fallback]
    plan = Plan(spec=recipe.train.in_steps(1), seed=0, noise_multiplier=1.0)
    step = engine.train(weights, data, plan, {}, lambda *_: True)
    return weights, step.changes, notices


def first_that_trains(recipe: Recipe, sample: Dataset, attempt: Callable[[Recipe], T]) -> T:
    """`attempt` takes a step on `sample`."""
    troubles = []
    for changes in _forms(recipe, sample):
        candidate = recipe.model_copy(update={"inputs": recipe.inputs.model_copy(update=changes)})
        try:
            return attempt(candidate)
        except DivergedError:
            raise PotluckError(
                "the loss is not finite at the very first step. Check the model and scale the data."
            ) from None
        except OSError:
            raise
        except PotluckError as error:
            if error.passing or not ModelSource(recipe.model).is_own:
                raise
            troubles.append(error)
        except Exception as error:  # an owner's model may raise anything
            advice = (
                "Check the model against the data"
                if recipe.model.file
                else "Check [model] args and [train] batch_size"
            )
            shape = list(candidate.inputs.model_shape)
            troubles.append(
                PotluckError(
                    f"the model {recipe.model} cannot train on samples of shape {shape} "
                    f"({cause_of(error)[:300]}). {advice}."
                )
            )
    raise troubles[0]


def _forms(recipe: Recipe, sample: Dataset) -> Iterator[dict[str, Any]]:
    """An owner's own model does not say what it takes, so the likely forms are tried in turn."""
    inputs, source = recipe.inputs, ModelSource(recipe.model)
    whole = source.is_own and bool((sample.x == np.floor(sample.x)).all())  # for an embedding
    if not (source.is_own and isinstance(inputs, ArrayInputs)) or (
        inputs.transform and inputs.transform.spatial
    ):
        yield {}
        if (
            whole
            and type(inputs) is TableInputs
            and inputs.model_shape == sample.shape
            and not inputs.transform
        ):
            yield {"whole_numbers": True}
        return
    stored = {"shape": sample.shape, "as_stored": True}
    # A factory is told the shape, and one for pixels expects their channels.
    channels_first = inputs.transform or (not source.is_script and inputs.level in ("unit", "wide"))
    yield from [{}] if sample.shape == inputs.shape else [{}, stored] if channels_first else [stored, {}]
    if whole and not inputs.transform:
        yield {**stored, "whole_numbers": True}
