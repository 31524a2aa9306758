"""Refuses a model that cannot fit, before it has taken the memory."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import Iterator

import psutil
import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from potluck.errors import Code, PotluckError
from potluck.job.recipe import Recipe
from potluck.models.builtin import build_model
from potluck.units import format_size

# The model and its replica. What is trained has its gradients and its update too.
_COPIES, _COPIES_IF_TRAINED = 2, 4


def memory_limit() -> int:
    """The machine's memory, or less where a container or `ulimit` says so."""
    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
        for name in ("memory.max", "memory/memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limit for limit in limits if limit > 0)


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
                f"that. This machine has {format_size(limit)} of memory. Lower [model] args, or take a "
                "smaller model or smaller samples.",
                Code.OUT_OF_MEMORY,
            )

    def count(module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
        nonlocal total
        if parameter is not None and not nn.parameter.is_lazy(parameter):
            size = parameter.numel() * parameter.element_size()
            total += size - sizes.get((id(module), name), 0)
            sizes[id(module), name] = size
            check(total, _COPIES, "at least ")

    if spec.kind == "built-in" and spec.name != "resnet18":  # its size hangs on the job, and is known exactly
        with torch.device("meta"):
            outline = build_model(spec.name or "", spec.args, recipe.inputs.model_shape, recipe.task.outputs)
        check(sum(parameter.numel() for parameter in outline.parameters()) * 4, _COPIES_IF_TRAINED)
    with register_module_parameter_registration_hook(count):
        yield
