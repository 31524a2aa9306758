"""Which tensors a model has, and how each of them travels."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Dict, Iterable, Iterator, Literal, Tuple

import numpy as np
from pydantic import BaseModel

if TYPE_CHECKING:  # the server reads layouts, and never loads torch
    import torch
    from torch import Tensor, nn

Weights = Dict[str, "Tensor"]
_HUGE = 1e15  # a sum of such squares may pass the end of float32


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).split(".")[1]


def is_unbounded(tensor: Tensor) -> bool:
    if not tensor.is_floating_point() or tensor.is_meta:
        return False
    return not bool((tensor.float().abs() < _HUGE).all())


class Entry(BaseModel, frozen=True):
    shape: Tuple[int, ...]
    # Parameters travel as lossy differences, buffers as exact values, frozen tensors in snapshots only.
    role: Literal["parameter", "buffer", "frozen"]
    # Floats are held as float32 whatever the model computes in, so that small steps add up. A float64 buffer
    # stays as it is.
    dtype_name: str
    # A buffer that starts with infinite or huge values, as a mask does. It has neither a norm nor a mean.
    unbounded: bool = False

    @property
    def dtype(self) -> torch.dtype:
        import torch

        dtype: torch.dtype = getattr(torch, self.dtype_name)
        return dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype_name).itemsize

    @property
    def largest_payload(self) -> int:
        return self.nbytes + 256


class Layout(BaseModel, frozen=True):
    """Tied tensors appear once, under their first name."""

    entries: Dict[str, Entry]

    @classmethod
    def of(cls, model: nn.Module, exact_buffers: bool = True) -> Layout:
        import torch

        entries, seen = {}, set()
        for name, tensor in model.state_dict(keep_vars=True).items():
            if id(tensor) in seen or not torch.is_tensor(tensor):  # a module's extra state may be anything
                continue
            seen.add(id(tensor))
            frozen = isinstance(tensor, torch.nn.Parameter)
            wide = exact_buffers and tensor.dtype == torch.float64 and not (frozen or tensor.requires_grad)
            entries[name] = Entry(
                shape=tuple(tensor.shape),
                role="parameter" if tensor.requires_grad else "frozen" if frozen else "buffer",
                dtype_name="float32" if tensor.is_floating_point() and not wide else dtype_name(tensor.dtype),
                unbounded=not (tensor.requires_grad or frozen) and is_unbounded(tensor),
            )
        return cls(entries=entries)

    def names(self, role: str) -> list[str]:
        return [name for name, entry in self.entries.items() if entry.role == role]

    @property
    def parameter_count(self) -> int:
        return sum(self.entries[name].size for name in self.names("parameter"))

    @property
    def travelling_bytes(self) -> int:
        """The size of one update with no compression."""
        return sum(entry.nbytes for entry in self.entries.values() if entry.role != "frozen")

    @property
    def snapshot_bytes(self) -> int:
        return sum(entry.nbytes for entry in self.entries.values())

    @property
    def largest_delta(self) -> int:
        """No honest delta for this model is longer."""
        return sum(entry.largest_payload + 256 + len(name) for name, entry in self.entries.items()) + 64

    def fits(self, weights: Weights) -> bool:
        found = {name: (tuple(tensor.shape), tensor.dtype) for name, tensor in weights.items()}
        return found == {name: (entry.shape, entry.dtype) for name, entry in self.entries.items()}

    def read(self, model: nn.Module) -> Weights:
        """A copy of the model's tensors on the CPU."""
        # Adding zero turns -0.0 into 0.0. Matrix libraries disagree on the sign of a zero
        # product, and only a weight of -0.0 would let that show in a replica's hash.
        return {
            name: t + 0.0 if t.is_floating_point() else t.clone()
            for name, t in self._tensors(model, self.entries)
        }

    def changes_in(self, model: nn.Module, start: Weights) -> Weights:
        """How the model differs from `start`, with no copy of it in between."""
        return self.changes(start, self._tensors(model, [*self.names("parameter"), *self.names("buffer")]))

    def changes(self, old: Weights, new: Iterable[tuple[str, Tensor]]) -> Weights:
        """Differences for parameters, and new values for the buffers that changed."""
        changes = {}
        for name, tensor in new:
            role = self.entries[name].role
            if role == "parameter":
                changes[name] = tensor - old[name]
            elif role == "buffer" and not old[name].equal(tensor):
                changes[name] = tensor.clone()
        return changes

    def _tensors(self, model: nn.Module, names: Iterable[str]) -> Iterator[tuple[str, Tensor]]:
        state = model.state_dict()
        return ((name, state[name].to("cpu", self.entries[name].dtype).contiguous()) for name in names)

    def write(self, model: nn.Module, weights: Weights, plus: Weights | None = None) -> None:
        import torch

        state = model.state_dict()
        for name in self.entries:
            if not (plus and name in plus):
                state[name].copy_(weights[name])
            elif state[name].is_cpu:
                torch.add(weights[name], plus[name], out=state[name])
            else:
                state[name].copy_(weights[name] + plus[name])
