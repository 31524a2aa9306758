"""The epsilon that noisy steps add up to, by Google's dp-accounting."""

from __future__ import annotations

import functools
import math
import sys
from collections import Counter
from typing import Any, Callable, Iterable

from pydantic import Field

from potluck.errors import Code, PotluckError
from potluck.extras import how_to_get
from potluck.frozen import Frozen
from potluck.privacy.old_python import import_dp_accounting

LEAST_NOISE, MOST_NOISE = 0.01, 1000.0
_ORDERS = [*range(2, 33), 48, 64, 128, 256, 1024]
# Past these, a privacy loss distribution takes minutes or gigabytes, and the looser Renyi bound stands.
_MOST_EPSILON, _MOST_STEPS, _MOST_KINDS, _LEAST_SAMPLED_NOISE = 100.0, 10**7, 16, 0.3


class Steps(Frozen):
    """Gaussian noise, `count` times, on a sum to which each sample belongs with the chance `rate`."""

    noise: float = Field(ge=0)  # in units of the most that one neighbour moves the sum
    rate: float = Field(default=1.0, gt=0, le=1)
    count: int = Field(gt=0)

    @classmethod
    def of_device(cls, noise_multiplier: float, rounds: int) -> Steps:
        """Replacing a device's data can turn its clipped update round, which moves the sum by two norms."""
        return cls(noise=noise_multiplier / 2, count=rounds)


def merged(spent: Iterable[Steps]) -> list[Steps]:
    counts: Counter[tuple[float, float]] = Counter()
    for steps in spent:
        counts[steps.noise, steps.rate] += steps.count
    return [Steps(noise=noise, rate=rate, count=count) for (noise, rate), count in sorted(counts.items())]


def epsilon_of(spent: Iterable[Steps], delta: float) -> float:
    """Never less than the true one. This can take seconds."""
    return _epsilon(tuple(merged(spent)), delta)


def noise_for(epsilon: float, delta: float, spent_at: Callable[[float], Steps]) -> float | None:
    """The least noise multiplier of three digits that stays within `epsilon`; None if there is none."""

    def noise(place: int) -> float:
        return float(f"{100 + place % 900}e{place // 900 - 4}")  # from LEAST_NOISE to MOST_NOISE

    enough = _first(5 * 900 + 1, lambda place: epsilon_of([spent_at(noise(place))], delta) <= epsilon)
    return noise(enough) if noise(enough) <= MOST_NOISE else None


def rounds_within(epsilon: float, delta: float, noise_multiplier: float) -> int:
    """At the level "device"."""
    return _first(2**31, lambda n: epsilon_of([Steps.of_device(noise_multiplier, n + 1)], delta) > epsilon)


def shown_epsilon(epsilon: float) -> str:
    return f"{epsilon:.3g}" if epsilon < 999 else f"{epsilon:,.0f}"


def library() -> Any:
    try:
        if sys.version_info[:2] == (3, 8):
            import_dp_accounting()
        import dp_accounting
    except ImportError:
        raise PotluckError(
            f"keeping a privacy budget needs dp-accounting: {how_to_get('privacy')}", Code.NO_PRIVACY_LIBRARY
        ) from None
    return dp_accounting


def _first(limit: int, holds: Callable[[int], bool]) -> int:
    """The first number from which it holds, or `limit`."""
    low, high = 0, limit
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return low


def _of_gaussian(spread: float, delta: float) -> float:
    """The library's release for Python 3.8 gives only delta from epsilon."""
    delta_at = library().pld.privacy_loss_mechanism.GaussianPrivacyLoss(spread).get_delta_for_epsilon
    high = 2.0 ** _first(100, lambda power: delta_at(2.0**power) <= delta)
    return high * _first(2**30, lambda part: delta_at(high * part / 2**30) <= delta) / 2**30


@functools.lru_cache(maxsize=512)
def _epsilon(spent: tuple[Steps, ...], delta: float) -> float:
    if not spent:
        return 0.0
    if min(steps.noise for steps in spent) < 1e-6:
        return math.inf
    dp, sampled = library(), [steps for steps in spent if steps.rate < 1]
    events = [
        dp.SelfComposedDpEvent(dp.PoissonSampledDpEvent(s.rate, dp.GaussianDpEvent(s.noise)), s.count)
        for s in sampled
    ]
    if whole := [steps for steps in spent if steps.rate == 1]:
        # Gaussians with no sampling add up to one Gaussian, whose epsilon is known exactly.
        spread = sum(steps.count / steps.noise**2 for steps in whole) ** -0.5
        if not sampled:
            return _of_gaussian(spread, delta)
        events.append(dp.GaussianDpEvent(spread))
    event = dp.ComposedDpEvent(events)
    bound = float(dp.rdp.RdpAccountant(_ORDERS).compose(event).get_epsilon(delta))
    if (
        bound > _MOST_EPSILON
        or len(sampled) > _MOST_KINDS
        or sum(steps.count for steps in sampled) > _MOST_STEPS
        or min(steps.noise for steps in sampled) < _LEAST_SAMPLED_NOISE
    ):
        return bound
    # The coarser grid is ten times as fast, and as good unless one step's loss falls between its points.
    grid = 1e-3 if min(steps.rate / steps.noise for steps in sampled) > 3e-3 else 1e-4
    tight = dp.pld.PLDAccountant(value_discretization_interval=grid).compose(event).get_epsilon(delta)
    return min(bound, float(tight))
