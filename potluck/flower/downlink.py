"""Decides how each model of a ServerApp travels. In any doubt it travels exactly."""

from __future__ import annotations

import math

import numpy as np
import torch

from potluck.codecs.delta import add_changes, read_delta
from potluck.errors import DivergedError
from potluck.flower.chain import Blob, Chained, layout_for, snapshot_of, tensors_of
from potluck.flower.content import Arrays, Envelope, Model, size_of
from potluck.job.spec import CompressionSpec
from potluck.models.weights import norm_of

_MOST_LINKS = 500
# A server's momentum can carry a model so many times further than any device has. Beyond that it is another.
_FURTHEST = 10.0


class Downlink:
    def __init__(self, compression: CompressionSpec) -> None:
        self._compression, self._published = compression, Chained()
        self.lossy = compression.codec != "none"
        self.chain: list[Blob] = []
        self._master, self._hash = Model("", {}), ""
        self._trained: set[str] = set()  # the arrays that devices have sent as changes
        self._reach: float | None = None  # the longest change since the last model, if any reply has come

    def publish(self, model: Model, hash_: str) -> Arrays:
        """Gives the arrays that a device can take from the chain's end."""
        if hash_ != self._hash:
            if self.chain and (
                self._reach is None or (self._trained and model.shapes != self._master.shapes)
            ):
                self.lossy = False  # the app has several models, and one would blur the other
            if link := self._delta(model):
                self.chain.append(link)
            else:
                self.chain = [snapshot_of(model.arrays)]
            if self.lossy:
                self._published.follow(self.chain[-1])
            self._master, self._hash, self._reach = model, hash_, None
        # After a delta, the chain has float32 only.
        return {
            name: array
            for name, array in model.arrays.items()
            if len(self.chain) == 1 or name in self._trained or array.itemsize <= 4
        }

    def received(self, reply: Envelope, sent: Model) -> Arrays:
        """The arrays that a `train` reply lacks: the app's own model plus the device's change."""
        layout = layout_for({name: sent.arrays[name].shape for name in reply.holes}, reply.holes)
        changes = {name: torch.zeros(entry.shape) for name, entry in layout.entries.items()}
        if reply.holes:
            add_changes(changes, read_delta(layout, reply.delta, 0), 1.0)
        self._trained.update(reply.holes)
        self._reach = max(self._reach or 0.0, math.hypot(*map(norm_of, changes.values())))
        return {
            n: np.add(sent.arrays[n], c.numpy(), out=c.numpy(), casting="unsafe") for n, c in changes.items()
        }

    def _delta(self, model: Model) -> Blob | None:
        if not (self.lossy and self._trained and self._reach):
            return None
        if len(self.chain) >= _MOST_LINKS or sum(len(link.content) for link in self.chain[1:]) > size_of(
            model.arrays
        ):
            return None  # a newcomer would fetch more for the deltas than for the model
        steps = (tensors_of({n: model.arrays[n] - self._master.arrays[n]})[n] for n in sorted(self._trained))
        if not math.hypot(*map(norm_of, steps)) <= _FURTHEST * self._reach:
            return None
        try:
            return self._published.delta_to(model.arrays, self._trained, self._compression)
        except DivergedError:
            return None
