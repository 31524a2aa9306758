"""Refuses a model that cannot fit, before it has taken the memory."""

from __future__ import annotations

import contextlib
import math
from typing import Iterator

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from potluck.errors import Code, PotluckError
from potluck.job.recipe import Recipe
from potluck.memory import memory_limit
from potluck.models.builtin import build_model
from potluck.units import format_size

# The model and its replica. What is trained has its gradients and its update too.
_COPIES, _COPIES_IF_TRAINED = 2, 4
_LARGE_SAMPLE = 1_000_000  # values


@contextlib.contextmanager
def within_memory(recipe: Recipe) -> Iterator[None]:
    """For the building of its model. A layer is counted before it is filled, and so before it takes pages."""
    spec = recipe.model
    if spec.kind == "torchscript":  # its file is its size, and a sandbox cannot ask about memory
        yield
        return
    limit, total = memory_limit(), 0
    sizes: dict[tuple[int, str], int] = {}

    def check(size: int, copies: int, bound: str = "") -> None:
        if copies * size > limit:
            raise PotluckError(
                f"the weights of {spec} take {bound}{format_size(size)}, and training needs {copies} times "
                f"that or more. This machine has {format_size(limit)} of memory. Lower [model] args, or "
                "take a smaller model or smaller samples.",
                Code.OUT_OF_MEMORY,
            )

    def count(module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
        nonlocal total
        if parameter is not None and not nn.parameter.is_lazy(parameter):
            size = parameter.numel() * 4
            total += size - sizes.get((id(module), name), 0)
            sizes[id(module), name] = size
            # Tied weights are counted twice here, and a base under LoRA has no replica.
            check(total, 1 if spec.kind == "hf" else _COPIES, "at least ")

    if spec.sized_by_job:
        with torch.device("meta"):
            outline = build_model(spec.name or "", spec.args, recipe.inputs.model_shape, recipe.task.outputs)
        check(sum(parameter.numel() for parameter in outline.parameters()) * 4, _COPIES_IF_TRAINED)
        if (
            math.prod(shape := recipe.inputs.model_shape) > _LARGE_SAMPLE
            and (needed := _activations(outline, shape)) > limit
        ):
            raise PotluckError(
                f"a step of {spec} on two samples of shape {list(shape)} takes {format_size(needed)}. "
                f"This machine has {format_size(limit)} of memory. Lower resize in [data] transform.",
                Code.OUT_OF_MEMORY,
            )
    with register_module_parameter_registration_hook(count):
        yield


def _activations(outline: nn.Module, shape: tuple[int, ...]) -> int:
    """Each layer's output and its gradient, for the smallest batch."""
    x, total = torch.empty(2, *shape, device="meta"), 0
    for layer in outline.children():
        total += 2 * (x := layer(x)).numel() * 4
    return total
