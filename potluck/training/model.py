"""The model that a recipe describes."""

from __future__ import annotations

import torch
from torch import nn

from potluck.job.recipe import Recipe
from potluck.models.builtin import build_model


def model_for(recipe: Recipe) -> nn.Module:
    torch.manual_seed(recipe.seed)
    return build_model(recipe.model.name, recipe.model.args, recipe.input_shape, recipe.classes)
