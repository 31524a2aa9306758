"""The model that is being trained here. Only the training thread changes it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import threading
from typing import Iterable, Mapping

import torch
from torch import Tensor, nn

from potluck.errors import DivergedError, PotluckError
from potluck.models.layout import Layout, Weights, dtype_name
from potluck.models.weights import hash_weights
from potluck.text import printable


class Snapshot:
    """The model between two batches. A GPU's stays on the GPU until somebody asks for it."""

    def __init__(self, layout: Layout, tensors: Mapping[str, Tensor]) -> None:
        self._layout, self._lock = layout, threading.Lock()
        # Other kinds of GPU cannot be used from a second thread.
        self._tensors = {
            name: t.detach().to(t.device if t.is_cuda else "cpu", copy=True) for name, t in tensors.items()
        }
        gpus = {tensor.device for tensor in tensors.values() if tensor.is_cuda}
        self._copied = {gpu: torch.cuda.current_stream(gpu).record_event() for gpu in gpus}

    def like(self, name: str, own: Tensor) -> Tensor:
        with self._lock:
            return self._tensors[name].to(own)

    def weights(self) -> Weights:
        with self._lock, contextlib.ExitStack() as streams:
            while self._copied:
                gpu, event = self._copied.popitem()
                event.synchronize()
                streams.enter_context(torch.cuda.stream(torch.cuda.Stream(gpu)))  # beside the batch
            self._tensors = _as_they_travel(self._layout, self._tensors)
            return self._tensors


class LocalModel:
    def __init__(self, model: nn.Module, meaning: Mapping[str, str]) -> None:
        """`meaning` is what peers must agree on besides the tensors, such as the order of the classes."""
        if not isinstance(model, nn.Module):
            raise PotluckError(f"the model is a {type(model).__name__}. Give a torch.nn.Module.")
        self._model, state = model, model.state_dict(keep_vars=True)
        if any(map(nn.parameter.is_lazy, state.values())):
            raise PotluckError("the model has lazy layers with no shape yet. Run one batch through it first.")
        entries = Layout.of(model).entries
        for name in (name for name in entries if state[name].is_complex() or state[name].is_meta):
            raise PotluckError(f'"{name}" is complex or on the meta device, which gossip cannot average.')
        self.layout = Layout(entries={name: entry for name, entry in entries.items() if not entry.unbounded})
        if not self.layout.parameter_count:
            raise PotluckError("the model has no parameter to train. Check requires_grad.")
        self.moving = [name for name, entry in self.layout.entries.items() if entry.role != "frozen"]
        self._largest = {n: torch.finfo(state[n].dtype).max for n in entries if state[n].is_floating_point()}
        # Peers compare the hash of this text, so its wording is part of the protocol.
        self.description = {
            **{
                name: f"a {list(e.shape)} {_kind(e.role, state[name])}"
                for name, e in self.layout.entries.items()
            },
            **meaning,
        }
        self.architecture = hashlib.sha256(json.dumps(self.description, sort_keys=True).encode()).digest()
        self.frozen_hash = hash_weights(self.frozen())

    def frozen(self) -> Weights:
        """Any thread may ask, since training leaves these alone."""
        return _as_they_travel(self.layout, self._tensors(self.layout.names("frozen")))

    def snapshot(self) -> Snapshot:
        tensors = self._tensors(self.layout.entries)
        for name, entry in self.layout.entries.items():
            if tensors[name].shape != entry.shape or (entry.role == "frozen" and tensors[name].requires_grad):
                raise PotluckError(
                    f'"{name}" has been unfrozen or reshaped since this peer was made, so it would not be '
                    "averaged. Make the peer while every layer that will learn has requires_grad."
                )
        return Snapshot(self.layout, {name: tensors[name] for name in self.moving})

    def check(self, weights: Weights) -> None:
        """Whether a peer's are safe to take."""
        for name, tensor in weights.items():
            if name in self._largest and tensor.numel():
                lowest, highest = (float(end) for end in tensor.aminmax())
                if not (lowest >= -self._largest[name] and highest <= self._largest[name]):
                    raise DivergedError(f'its "{printable(name, 100)}" holds NaN or infinity')

    @torch.no_grad()
    def mix(self, weights: Weights, share: float) -> None:
        """Whole numbers, such as BatchNorm's count of batches, stay as they are."""
        for name, own in self._tensors(self.moving).items():
            if own.is_floating_point():
                theirs = weights[name].to(own.device)
                if own.dtype == theirs.dtype:
                    own.lerp_(theirs, share)
                else:
                    wide = torch.promote_types(own.dtype, theirs.dtype)
                    own.copy_(own.to(wide).lerp(theirs.to(wide), share))

    @torch.no_grad()
    def step_since(self, snapshot: Snapshot) -> Weights:
        parameters = self._tensors(self.layout.names("parameter"))
        return {name: own - snapshot.like(name, own) for name, own in parameters.items()}

    @torch.no_grad()
    def add(self, step: Weights, share: float) -> None:
        for name, own in self._tensors(step).items():
            own.add_(step[name], alpha=share)

    @torch.no_grad()
    def take(self, weights: Weights) -> None:
        for name, own in self._tensors(weights).items():
            own.copy_(weights[name])

    def _tensors(self, names: Iterable[str]) -> dict[str, Tensor]:
        # Looked up each time, since moving a model to another device replaces its buffers.
        state = self._model.state_dict(keep_vars=True)
        return {name: state[name] for name in names}


def _as_they_travel(layout: Layout, tensors: Mapping[str, Tensor]) -> Weights:
    return {
        name: t.detach().to("cpu", layout.entries[name].dtype).contiguous() for name, t in tensors.items()
    }


def _kind(role: str, tensor: Tensor) -> str:
    words = "frozen parameter" if role == "frozen" else role
    return words if tensor.is_floating_point() else f"{dtype_name(tensor.dtype)} {words}"
