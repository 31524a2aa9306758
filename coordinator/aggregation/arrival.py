"""Checks each update by itself, as it arrives."""

import math
from collections.abc import Iterable
from pathlib import Path

import torch

from potluck.codecs.delta import Change, read_delta
from potluck.errors import DivergedError, MalformedError
from potluck.models.layout import Layout
from potluck.models.weights import norm_of

_LARGEST_NORM = 1.8e19  # its square is the end of float32


def measure(layout: Layout, path: Path, base_version: int) -> tuple[float, float]:
    """Decodes a whole update, and returns the norms of its parameters and of its buffers."""
    with path.open("rb") as file:
        return norms(layout, read_delta(layout, file, base_version))


def norms(layout: Layout, tensors: Iterable[tuple[str, Change]]) -> tuple[float, float]:
    squares = {"parameter": 0.0, "buffer": 0.0}
    for name, values in tensors:
        entry = layout.entries[name]
        if entry.unbounded or entry.role == "frozen":
            continue
        norm = norm_of(values) if isinstance(values, torch.Tensor) else values.norm()
        if not norm < _LARGEST_NORM:
            raise DivergedError(f"{name} is not finite")
        if name.endswith("running_var") and isinstance(values, torch.Tensor) and bool((values < 0).any()):
            raise MalformedError(f"{name} is negative")
        if entry.dtype.is_floating_point:
            squares[entry.role] += norm**2
    return math.sqrt(squares["parameter"]), math.sqrt(squares["buffer"])
