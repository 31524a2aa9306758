"""How much each update counts."""

import math
import statistics
from collections.abc import Sequence

from coordinator.aggregation.update import Update
from potluck.job.recipe import AnyRecipe, Recipe

_CLAIM_CAP = 20  # times the median claim
_MOST_STRETCH = 4.0
_MOST_TOTAL = 1.25


def counts_are_checked(recipe: AnyRecipe) -> bool:
    """Nobody can check a count of local samples, or a script's."""
    return isinstance(recipe, Recipe) and recipe.served


def shares(claims: Sequence[float], recipe: AnyRecipe) -> list[float]:
    """They sum to 1."""
    cap = math.inf if counts_are_checked(recipe) else _CLAIM_CAP * statistics.median_low(claims)
    capped = [min(claim, cap) for claim in claims]
    total = sum(capped)
    return [claim / total for claim in capped]


def stretches(updates: Sequence[Update], recipe: AnyRecipe) -> list[float]:
    """A device that got further because it is faster would count twice, by its samples and by its longer
    delta. So deltas are brought to a common length (FedNova; Wang et al., 2020)."""
    by_speed = recipe.local_seconds or recipe.served
    paces = [update.steps if by_speed else update.completed for update in updates]
    usual = sum(weight * pace for weight, pace in zip(_weights(updates, recipe), paces, strict=True))
    # A delta grows more slowly than its steps, hence this bound and that on the total.
    return [min(usual / pace, _MOST_STRETCH) for pace in paces]


def _weights(updates: Sequence[Update], recipe: AnyRecipe) -> list[float]:
    # Served data is shuffled, so the part that a device did not get to is no reason to count it more.
    claims = [update.samples * (update.completed if recipe.served else 1) for update in updates]
    return shares(claims, recipe)


def coefficients(updates: Sequence[Update], recipe: AnyRecipe, version: int) -> list[float]:
    """What each delta is multiplied by. With equal work and no late updates, these are FedAvg's weights."""
    weights = [w * s for w, s in zip(_weights(updates, recipe), stretches(updates, recipe), strict=True)]
    shrink = min(1.0, _MOST_TOTAL / sum(weights))
    # FedBuff's discount for staleness.
    return [
        w * shrink / math.sqrt(1 + version - u.base_version) for w, u in zip(weights, updates, strict=True)
    ]
