"""Compares a round's updates with each other, before they are summed. docs/rounds.md states the rules."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from coordinator.aggregation.update import Update
from coordinator.aggregation.weighting import counts_are_checked, stretches
from potluck.job.recipe import AnyRecipe, CodeRecipe

_NORM_LIMIT = 10.0
# Steps are only a claim. They explain an update that goes about as far in each as the others do, up to some
# times the model's norm. Past that it must be in step with them from below too, and within a fixed gap.
_FASTEST, _SLOWEST, _MOST_EXCUSED, _WIDEST_GAP = 3.0, 0.1, 4.0, 500.0
_MOST_SPEED = 100.0  # times the median, where work is counted in seconds
_HARMLESS = 0.01  # of the model's norm
_MODEL_LIMIT = 100.0
_BUFFER_LIMIT = 100.0
_CLAIM_LIMIT, _BELIEVABLE_CLAIM = 1000.0, 10**8
# With fewer than three values there is no majority, so only a far wider gap is held against one.
_NO_MAJORITY = 20.0


class Reference(NamedTuple):
    """The master's norms, the usual norm of the updates that made it, and the highest that has been usual."""

    norm: float
    buffer_norm: float
    update_norm: float | None = None
    peak_norm: float | None = None


class _Usual(NamedTuple):
    value: float
    leeway: float

    @classmethod
    def of(cls, updates: Sequence[Update], values: Sequence[float], earlier: float | None = None) -> "_Usual":
        """Each device has one vote, however many GPUs it has."""
        by_device = defaultdict(list)
        for update, value in zip(updates, values, strict=True):
            by_device[update.device].append(value)
        votes = [vote for vote in (*map(statistics.median_low, by_device.values()), earlier) if vote]
        return cls(statistics.median_low(votes or [math.inf]), 1 if len(votes) >= 3 else _NO_MAJORITY)

    def passes(self, value: float, limit: float) -> bool:
        return value <= limit * self.leeway * self.value

    def beside(self, value: float) -> str:
        return f"{value / self.value:,.0f} times the usual"


def screen(updates: Sequence[Update], reference: Reference, recipe: AnyRecipe) -> dict[int, str]:
    """The updates that are out of all proportion to the rest, each with the reason."""
    few, rejected = len({update.device for update in updates}) < 3, dict[int, str]()
    for update, reason in (
        *(_by_claim(updates) if not (counts_are_checked(recipe) or few) else ()),
        *_by_norm(updates, reference, recipe, few),
        *_by_buffers(updates, reference),
    ):
        rejected.setdefault(update.assignment, reason)
    return rejected


def _by_claim(updates: Sequence[Update]) -> Iterator[tuple[Update, str]]:
    usual = _Usual.of(updates, [update.samples for update in updates])
    for update in updates:
        if update.samples > _BELIEVABLE_CLAIM and not usual.passes(update.samples, _CLAIM_LIMIT):
            yield update, f"its count of samples is {usual.beside(update.samples)}"


def _by_norm(
    updates: Sequence[Update], reference: Reference, recipe: AnyRecipe, few: bool
) -> Iterator[tuple[Update, str]]:
    # A delta that will be stretched is judged at that length.
    norms = [u.norm * max(1.0, s) for u, s in zip(updates, stretches(updates, recipe), strict=True)]
    usual_steps = _Usual.of(updates, [update.steps for update in updates]).value
    rates = [update.norm / _reach(update, recipe, usual_steps) for update in updates]
    usual, usual_rate = _Usual.of(updates, norms, reference.update_norm), _Usual.of(updates, rates)
    # Most devices may have nothing left to learn, so the like of what has been usual is never too much. And
    # one of two could get the other rejected by sending next to nothing.
    floor = max(
        _HARMLESS * reference.norm,
        min(_FASTEST * (reference.peak_norm or 0.0), _MOST_EXCUSED * reference.norm),
    )
    floor = reference.norm if few else floor
    for update, norm, rate in zip(updates, norms, rates, strict=True):
        pace = rate / usual_rate.value
        excused = pace <= (_FASTEST if update.steps > usual_steps else _NORM_LIMIT) and (
            update.norm <= _MOST_EXCUSED * reference.norm
            or (pace >= _SLOWEST and norm <= _WIDEST_GAP * usual.value)
        )
        if not (update.norm <= floor or usual.passes(norm, _NORM_LIMIT) or excused):
            yield update, f"its norm is {usual.beside(norm)}"
        elif few and update.norm > _MODEL_LIMIT * reference.norm > 0:
            yield update, f"the update's norm is {update.norm / reference.norm:,.0f} times the model's"


def _reach(update: Update, recipe: AnyRecipe, usual_steps: float) -> float:
    """How far its steps can have gone, in lengths of the first. Only those that the job asks for count."""
    if isinstance(recipe, CodeRecipe):
        return min(update.steps, _MOST_SPEED * usual_steps if recipe.local_seconds else update.samples)
    train = recipe.train
    steps = float(
        min(
            update.steps,
            train.local_steps or (_MOST_SPEED * usual_steps if train.local_seconds else math.inf),
        )
    )
    if train.epochs:
        steps = min(steps, math.ceil(train.epochs * math.ceil(update.samples / train.batch_size)))
    momentum = train.momentum if train.optimizer == "sgd" and not train.keep_optimizer else 0.0
    return float(steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)


def _by_buffers(updates: Sequence[Update], reference: Reference) -> Iterator[tuple[Update, str]]:
    # The first model's buffers say nothing of the data, so they have no vote.
    earlier = reference.buffer_norm if reference.update_norm is not None else None
    usual = _Usual.of(updates, [update.buffer_norm for update in updates], earlier)
    for update in updates:
        norm = update.buffer_norm
        if norm > _BUFFER_LIMIT * reference.buffer_norm and not usual.passes(norm, _BUFFER_LIMIT):
            yield update, f"the norm of its buffers is {usual.beside(norm)}"
