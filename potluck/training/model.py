"""From a recipe to its model."""

from __future__ import annotations

import torch
from torch import nn

from potluck.job.recipe import Recipe
from potluck.models.builtin import build_model
from potluck.models.factories import call_factory
from potluck.models.language import Adapted
from potluck.models.starting import freeze
from potluck.models.torchscript import load_script
from potluck.models.vision import build_vision_model


def model_for(recipe: Recipe, script: bytes = b"", device: torch.device | str = "cpu") -> nn.Module:
    """Whether the recipe's code may run here is the caller's to decide."""
    torch.manual_seed(recipe.seed)
    spec, name = recipe.model, recipe.model.name or ""
    model: nn.Module
    if spec.kind == "torchscript":
        model = load_script(script, device)
    elif spec.kind == "torchvision":
        model = build_vision_model(name.partition(":")[2], spec.args, recipe.classes)
    elif spec.kind == "hf":
        model = Adapted(spec, recipe.input_shape[0])
    elif spec.kind == "python":
        model = call_factory(name, spec.args, recipe.input_shape, recipe.classes)
    else:
        model = build_model(name, spec.args, recipe.input_shape, recipe.classes)
    freeze(model, spec.freeze or ())
    return model
