"""One set of scores from the counts of all who have scored a model."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple, Sequence

import numpy as np

from potluck.counts import add_counts, unpack_counts
from potluck.job.recipe import Recipe
from potluck.tasks import Scores
from potluck.text import printable
from protos.v1.device_pb2 import Score

_MOST_METRICS = 30


class Scored(NamedTuple):
    loss: float | None
    accuracy: float | None
    metrics: dict[str, float]
    details: dict[str, Any] | None
    guessing: bool

    @property
    def all(self) -> dict[str, float]:
        """But for the loss."""
        return {**({} if self.accuracy is None else {"accuracy": self.accuracy}), **self.metrics}

    def value(self, metric: str) -> float | None:
        return self.loss if metric == "loss" else self.all.get(metric)


def merged_scores(recipe: Recipe, scores: Sequence[Score]) -> Scored:
    terms = [score.terms or score.samples for score in scores]
    loss, found = float(np.average([score.loss for score in scores], weights=terms)), Scores({})
    if math.isfinite(loss) and all(score.counts for score in scores):
        counts = functools.reduce(add_counts, (unpack_counts(score.counts) for score in scores))
        with np.errstate(all="ignore"):
            found = recipe.task.scores(counts, loss)
    samples = [score.samples for score in scores]
    shared = [name for name in scores[0].metrics if all(name in score.metrics for score in scores)]
    own = {
        name: float(np.average([score.metrics[name] for score in scores], weights=samples)) for name in shared
    }
    # A model's own figures can only be averaged over devices, so there the exact ones go first.
    ours = {name: value for name, value in found.metrics.items() if value is not None}
    metrics = {**ours, **own} if len(scores) == 1 else {**own, **ours}
    kept = [(printable(name, 40), float(value)) for name, value in metrics.items() if abs(value) < 1e30]
    tidy = dict(kept[:_MOST_METRICS])
    return Scored(
        loss if math.isfinite(loss) else None, tidy.pop("accuracy", None), tidy, found.details, found.guessing
    )
