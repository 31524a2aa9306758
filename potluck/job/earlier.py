"""What a job takes over from the export that it starts from, beside the tensors."""

from __future__ import annotations

import json
from pathlib import Path

import safetensors

from potluck.data.names import name_key
from potluck.errors import PotluckError
from potluck.inputs.series import SeriesInputs
from potluck.inputs.table import TableInputs
from potluck.inputs.targets import Targets
from potluck.job.recipe import AnyInputs, Recipe
from potluck.job.upgrading import upgraded


def recipe_in(weights: Path) -> Recipe | None:
    """None if the file is no export, or a script's."""
    try:
        with safetensors.safe_open(str(weights), framework="numpy") as file:
            return upgraded(json.loads(file.metadata()["potluck"])["recipe"])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, AttributeError, PotluckError):
        return None


def inputs_as_before(inputs: AnyInputs, earlier: Recipe) -> AnyInputs:
    """The same columns keep their order, their scales and their categories, which the weights count on."""
    before = earlier.inputs
    if not (
        isinstance(inputs, TableInputs) and isinstance(before, TableInputs) and before.kind == inputs.kind
    ):
        return inputs
    now, then = ({(name_key(f.name), f.kind): f for f in one.features} for one in (inputs, before))
    if now.keys() != then.keys() or (isinstance(inputs, SeriesInputs) and list(now) != list(then)):
        return inputs
    features = [
        old.model_copy(
            update={"name": now[key].name, "marks": now[key].marks, "fill": old.fill or now[key].fill}
        )
        for key, old in then.items()
    ]
    return inputs.model_copy(update={"features": features})


def targets_as_before(targets: Targets, earlier: Recipe) -> Targets:
    now, then = ((t.form, t.size, [*map(name_key, t.columns)]) for t in (targets, earlier.targets))
    if targets.form != "numbers" or now != then:
        return targets
    return targets.model_copy(update={"mean": earlier.targets.mean, "spread": earlier.targets.spread})


def class_places(targets: Targets, before: Targets) -> list[int | None] | None:
    """Where each class was before. None if nothing has moved, or if only one of the two has names."""
    if targets.form not in ("classes", "sets") or before.form != targets.form:
        return None
    if (targets.names is None) != (before.names is None):
        return None
    places = {name.casefold(): place for place, name in enumerate(before.class_names)}
    exact = {name: place for place, name in enumerate(before.class_names)}
    found = [exact.get(name, places.get(name.casefold())) for name in targets.class_names]
    return None if found == list(range(before.size)) else found
