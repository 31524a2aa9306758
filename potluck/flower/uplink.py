"""Decides how a ClientApp's reply travels. Only what has been trained from the model is compressed."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from flwr.app import RecordDict
from numpy.typing import NDArray

from potluck.codecs.delta import encode_delta, residual_of
from potluck.errors import DivergedError
from potluck.flower.chain import layout_for
from potluck.flower.content import Arrays, model_in, seal, size_of
from potluck.job.spec import CompressionSpec
from potluck.models.layout import Weights

# Trained weights are nearer to those that were sent than to zero. Gradients and statistics are not.
_NEARER = 0.9


class Uplink:
    def __init__(self, compression: CompressionSpec) -> None:
        self._compression = compression
        self._residuals: dict[int, Weights] = {}

    def start_from(self, published: Arrays, carried: int) -> Arrays:
        """With the residual of the assignment `carried`. All others are dropped."""
        residual = self._residuals.get(carried, {})
        self._residuals = {carried: residual}
        return {
            name: array + residual[name].numpy()
            if name in residual and residual[name].shape == array.shape
            else array
            for name, array in published.items()
        }

    def pass_on(self, carried: int, assignment: int) -> None:
        """For a message that trains nothing."""
        residual = self._residuals.get(carried, {})
        self._residuals = {carried: residual, assignment: residual}

    def seal(self, reply: RecordDict, published: Arrays, assignment: int, seed: int) -> tuple[bytes, int]:
        """Also gives the size of the arrays that it has compressed."""
        model, changes = model_in(reply), {}
        if all(name in model.arrays and model.arrays[name].shape == a.shape for name, a in published.items()):
            for name, start in published.items():
                if (change := _trained_change(start, model.arrays[name])) is not None:
                    changes[name] = torch.from_numpy(change)
        if not changes:
            return seal(reply), 0
        holes = {name: model.arrays[name] for name in changes}
        layout, spec = (
            layout_for({name: array.shape for name, array in holes.items()}, holes),
            self._compression,
        )
        try:
            delta = encode_delta(layout, changes, 0, spec.codec, spec.ratio, seed)
        except DivergedError:
            return seal(reply), 0
        self._residuals[assignment] = residual_of(layout, changes, delta, 0)
        return seal(reply, model.record, holes, delta), size_of(holes) - len(delta)


def _trained_change(start: NDArray[Any], end: NDArray[Any]) -> NDArray[Any] | None:
    if end.dtype != np.float32 or all(np.array_equal(part, np.rint(part)) for part in (end[:1], end)):
        return None  # statistics come as float64, or are counts
    change = np.subtract(end, start, dtype=np.float32)
    with np.errstate(all="ignore"):
        return change if np.vdot(change, change) < _NEARER**2 * np.vdot(end, end) else None
