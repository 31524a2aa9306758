"""Ways to take the same training step in less memory."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any, Callable, Iterable, Iterator, Optional, Sequence

import torch
import torch.utils.checkpoint
from pydantic import BaseModel
from torch import Tensor, nn

from potluck.errors import Code, PotluckError
from potluck.models.torchscript import is_scripted
from potluck.training.devices import checkpoint_options

_SIGNS = (
    *("out of memory", "allocate memory", "not enough memory", "bad_alloc", "bad allocation"),
    *("_ALLOC_FAILED", "_ALLOCATION_FAILED", "could not create a primitive"),
    "NVML_SUCCESS == r",  # torch asks NVML what took the memory, and a Jetson has none
)


class DoesNotFitError(PotluckError):
    def __init__(self) -> None:
        message = "the model does not fit in memory, even in the smallest batches and with checkpointing"
        super().__init__(message, Code.OUT_OF_MEMORY)


class Fit(BaseModel, frozen=True):
    micro_batch: Optional[int] = None
    checkpointing: bool = False

    def tighter(self, batch_size: int, smallest: int) -> Fit | None:
        """The next thing to try, if there is one."""
        size = min(self.micro_batch or batch_size, batch_size)
        if size > smallest:
            return Fit(micro_batch=max(smallest, math.ceil(size / 2)), checkpointing=self.checkpointing)
        return None if self.checkpointing else Fit(micro_batch=size, checkpointing=True)

    def __str__(self) -> str:
        return f"{self.micro_batch} samples at a time{', with activation checkpointing' * self.checkpointing}"


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in _SIGNS)


def smallest_batch(state: Iterable[str]) -> int:
    """BatchNorm cannot train on one sample. `state` are the names of a model's tensors."""
    return 2 if any(name.endswith("running_mean") for name in state) else 1


@contextlib.contextmanager
def checkpointed(model: nn.Module) -> Iterator[Callable[[Tensor], Any]]:
    """Gives a forward pass that keeps few activations, and computes the rest again on the way back."""
    options = checkpoint_options(next(model.parameters()).device)
    if own_way := getattr(model, "checkpoint_activations", None):
        own_way(options)
    if is_scripted(model):  # only its outermost layers can be reached
        yield functools.partial(_in_segments, _layers(model), options) if is_chain(model) else model
        return
    chains = (
        []
        if own_way
        else [module for module in model.modules() if is_chain(module) and not is_scripted(module)]
    )
    for module in chains:
        module.forward = functools.partial(_in_segments, _layers(module), options)
    try:
        yield model
    finally:
        for module in chains:
            del module.forward


def is_chain(module: nn.Module) -> bool:
    """Whether it only calls its layers in turn."""
    if is_scripted(module):
        return getattr(module, "original_name", "") == "Sequential"
    return getattr(type(module), "forward", None) is nn.Sequential.forward


def _layers(chain: nn.Module) -> list[Any]:
    return [layer for _, layer in chain._modules.items()]  # children() leaves out a layer that is used twice


def _in_segments(layers: Sequence[Any], options: dict[str, Any], x: Any) -> Any:
    def run(segment: Sequence[Any], x: Any) -> Any:
        x = x.clone() if isinstance(x, Tensor) else x  # a layer may work in place, and the input is kept
        return functools.reduce(lambda value, layer: layer(value), segment, x)

    length = max(1, round(math.sqrt(len(layers))))
    # Stopping early works by an exception, which TorchScript would turn into a failure.
    with torch.utils.checkpoint.set_checkpoint_early_stop(False):
        for start in range(0, len(layers), length):
            x = torch.utils.checkpoint.checkpoint(run, layers[start : start + length], x, **options)
    return x
