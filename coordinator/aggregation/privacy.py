"""Flower's server-side differential privacy with fixed clipping, with its traps closed."""

import os
from collections.abc import Iterable

import numpy as np
import torch
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, Strategy

from coordinator.aggregation import bridge
from potluck.job.spec import PrivacySpec
from potluck.models.layout import Weights

_AT_ONCE = 1 << 20


def private_mean(
    strategy: Strategy,
    privacy: PrivacySpec,
    number: int,
    zero: Weights,
    deltas: Iterable[Weights],
    count: int,
) -> Weights | None:
    """The noisy mean of the clipped deltas. Weights are equal, as the noise's size assumes."""
    # Flower only clips. Its own noise comes from Mersenne Twister, whose outputs give away its state.
    wrapper = DifferentialPrivacyServerSideFixedClipping(strategy, 0.0, privacy.clipping_norm, count)
    mean = bridge.aggregate(
        wrapper, number, zero, ((_nonzero(delta), {"num-examples": 1}) for delta in deltas), count
    )
    spread = privacy.noise_multiplier * privacy.clipping_norm / count
    for tensor in mean.values() if mean else ():
        for part in tensor.view(-1).split(_AT_ONCE):
            part.copy_(part.double() + spread * _gaussian(len(part)))
    return mean


def _gaussian(size: int) -> torch.Tensor:
    """From the system's cryptographic generator, in float64, which float32 then rounds once."""
    bits = np.frombuffer(os.urandom(8 * size), np.uint64) >> 12
    gaussian: torch.Tensor = torch.special.ndtri(torch.from_numpy((bits + 0.5) / 2**52))
    return gaussian


def _nonzero(delta: Weights) -> Weights:
    """Flower divides by the norm."""
    first = max(delta.values(), key=lambda tensor: tensor.numel()).view(-1)
    if abs(float(first[0])) < 1e-12:
        first[0] = 1e-12
    return delta
