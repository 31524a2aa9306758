"""Flower's server-side differential privacy with fixed clipping, with its traps closed."""

import os
from collections.abc import Iterable

import numpy as np
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, Strategy

from coordinator.aggregation import bridge
from potluck.job.spec import PrivacySpec
from potluck.models.layout import Weights


def private_mean(
    strategy: Strategy,
    privacy: PrivacySpec,
    number: int,
    zero: Weights,
    deltas: Iterable[Weights],
    count: int,
) -> Weights | None:
    """The noisy mean of the clipped deltas. Weights are equal, as the noise's size assumes."""
    wrapper = DifferentialPrivacyServerSideFixedClipping(
        strategy, privacy.noise_multiplier, privacy.clipping_norm, count
    )
    # Flower draws from the global generator. Whoever knew its seed could take the noise off again.
    np.random.seed(np.frombuffer(os.urandom(624 * 4), np.uint32))
    return bridge.aggregate(
        wrapper, number, zero, ((_nonzero(delta), {"num-examples": 1}) for delta in deltas), count
    )


def _nonzero(delta: Weights) -> Weights:
    """Flower divides by the norm."""
    first = max(delta.values(), key=lambda tensor: tensor.numel()).view(-1)
    if abs(float(first[0])) < 1e-12:
        first[0] = 1e-12
    return delta
