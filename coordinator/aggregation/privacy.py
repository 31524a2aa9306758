"""Flower's server-side differential privacy with fixed clipping, with its traps closed."""

from collections.abc import Iterable

from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, Strategy

from coordinator.aggregation import bridge
from potluck.job.spec import PrivacySpec
from potluck.models.layout import Weights
from potluck.privacy.noise import add_noise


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
    wrapper = DifferentialPrivacyServerSideFixedClipping(strategy, 0.0, privacy.clip, count)
    mean = bridge.aggregate(
        wrapper, number, zero, ((_nonzero(delta), {"num-examples": 1}) for delta in deltas), count
    )
    assert privacy.noise_multiplier is not None
    add_noise(mean.values() if mean else (), privacy.noise_multiplier * privacy.clip / count)
    return mean


def _nonzero(delta: Weights) -> Weights:
    """Flower divides by the norm."""
    first = max(delta.values(), key=lambda tensor: tensor.numel()).view(-1)
    if abs(float(first[0])) < 1e-12:
        first[0] = 1e-12
    return delta
