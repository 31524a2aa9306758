"""Scores that several tasks share. Each equals scikit-learn's."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
from numpy.typing import NDArray

from potluck.counts import Counts, Tally
from potluck.tasks._base import Scores

MOST_RANKED = 1000  # classes, for an AUC
NO_SKILL = 0.55  # an AUC up to this may well be chance
_MOST_COLUMNS = 4096


def class_scores(
    names: Sequence[str],
    hits: NDArray[Any],
    predicted: NDArray[Any],
    actual: NDArray[Any],
    among: NDArray[Any],
) -> tuple[dict[str, float], dict[str, Any]]:
    """The means over the classes `among`, and each one's own."""
    each = {
        "precision": hits / np.maximum(predicted, 1),
        "recall": hits / np.maximum(actual, 1),
        "f1": 2 * hits / np.maximum(predicted + actual, 1),
    }
    by_class = {
        name: {**{key: float(values[place]) for key, values in each.items()}, "samples": int(actual[place])}
        for place, name in enumerate(names[:MOST_RANKED])
    }
    return {key: float(values[among].mean()) for key, values in each.items()}, {"classes": by_class}


def count_errors(predicted: NDArray[Any], actual: NDArray[Any], origin: Any = 0.0) -> Counts:
    """Of shape (samples, values). Squares are taken about `origin`, so that little is lost to rounding."""
    if actual.shape[1] > _MOST_COLUMNS:
        predicted, actual, origin = predicted.reshape(-1, 1), actual.reshape(-1, 1), np.mean(origin)
    errors, values = predicted - actual, actual - origin
    sums = {
        "samples": len(actual),
        "absolute": np.abs(errors),
        "squared": errors**2,
        "values": values,
        "squares": values**2,
    }
    return {
        name: Tally.sums(np.sum(terms, axis=0) if np.ndim(terms) else terms) for name, terms in sums.items()
    }


def error_scores(counts: Counts) -> Scores:
    samples, size = counts["samples"].values.sum(), len(counts["squared"].values)
    absolute, squared, values, squares = (
        counts[n].dense(size) for n in ("absolute", "squared", "values", "squares")
    )
    variation = squares - values**2 / samples
    varies = variation > 1e-12 * squares
    r2 = float(np.where(varies, 1 - squared / np.where(varies, variation, 1), squared == 0).mean())
    metrics = {
        "rmse": float(np.sqrt(squared.mean() / samples)),
        "mae": float(absolute.mean() / samples),
        "r2": r2,
    }
    return Scores(metrics, guessing=bool(squared.sum() >= 0.99 * variation.sum()))
