"""A round's scores as the registry keeps them."""

import statistics
from collections.abc import Sequence
from typing import Any

from coordinator.cover import CROWD
from coordinator.registry.tables import AssignmentRow
from potluck.errors import MalformedError
from potluck.job.recipe import AnyRecipe, CodeRecipe, Recipe
from potluck.job.spec import JobSpec
from potluck.text import printable
from potluck.training.scoring import merged_scores
from protos.v1.device_pb2 import Score

_MOST_METRICS = 30


def score_columns(spec: JobSpec, recipe: Recipe, scores: Sequence[Score]) -> dict[str, Any]:
    scored = merged_scores(recipe, scores)
    value = scored.value(spec.evaluate.metric or "loss")
    return {
        "test_loss": scored.loss,
        "test_accuracy": scored.accuracy,
        "metrics": scored.metrics,
        "merit": value if value is None or spec.evaluate.goal == "max" else -value,
        "details": scored.details,
        "guessing": scored.guessing,
        "scored_samples": sum(score.samples for score in scores),
    }


def device_columns(recipe: AnyRecipe, score: Score) -> dict[str, Any]:
    """An assignment's, from its device's score on held-out data."""
    if isinstance(recipe, CodeRecipe):
        sent = sorted(score.metrics.items())[:_MOST_METRICS]
        metrics = {printable(name, 40): value for name, value in sent if abs(value) < 1e30}
        if not 0 <= (accuracy := metrics.get("accuracy", 0.0)) <= 1:
            raise MalformedError("its report holds impossible figures")
        return {"holdout_samples": score.samples, "holdout_accuracy": accuracy, "holdout_metrics": metrics}
    try:
        scored = merged_scores(recipe, [score])
    except (KeyError, ValueError, IndexError, ZeroDivisionError):
        raise MalformedError("its scores' counts are not those of the job's task") from None
    if not 0 <= (scored.accuracy or 0) <= 1:
        raise MalformedError("its report holds impossible figures")
    return {
        **{f"holdout_{key}": getattr(score, key) for key in ("samples", "loss", "terms", "counts")},
        "holdout_accuracy": scored.accuracy or 0.0,
        "holdout_metrics": scored.metrics,
    }


def holdout_columns(spec: JobSpec, recipe: AnyRecipe, rows: Sequence[AssignmentRow]) -> dict[str, Any]:
    """From one assignment of each device that has scored the model."""
    if isinstance(recipe, CodeRecipe):
        return script_columns(spec, rows)
    classifies = "accuracy" in recipe.task.metrics
    scores = [
        Score(
            samples=row.holdout_samples,
            loss=row.holdout_loss,
            terms=row.holdout_terms,
            counts=row.holdout_counts,
            metrics={
                **(row.holdout_metrics or {}),
                **({"accuracy": row.holdout_accuracy} if classifies else {}),
            },
        )
        for row in rows
    ]
    return {**score_columns(spec, recipe, scores), **_cover(rows)}


def summed_columns(
    spec: JobSpec, recipe: AnyRecipe, score: Score, rows: Sequence[AssignmentRow]
) -> dict[str, Any] | None:
    """From the secure sum of those assignments' scores."""
    if not score.samples:
        return None
    return {
        **holdout_columns(spec, recipe, [AssignmentRow(device_id="", **device_columns(recipe, score))]),
        **_cover(rows),
    }


def _cover(rows: Sequence[AssignmentRow]) -> dict[str, Any]:
    devices = sorted(row.device_id for row in rows)
    return {"scored_devices": len(rows), "scored_by": devices if len(rows) < CROWD else None}


def script_columns(spec: JobSpec, rows: Sequence[AssignmentRow]) -> dict[str, Any]:
    """A script gives means and no counts, so its scores can only be averaged."""
    each, samples = [row.holdout_metrics or {} for row in rows], [row.holdout_samples for row in rows]
    shared = sorted(name for name in each[0] if all(name in one for one in each))
    means = {
        name: statistics.fmean([one[name] for one in each], [n or 1 for n in samples]) for name in shared
    }
    metric = spec.evaluate.metric or next(
        (name for name in ("accuracy", "loss", *shared) if name in means), ""
    )
    value = means.get(metric)
    return {
        "test_loss": means.pop("loss", None),
        "test_accuracy": means.pop("accuracy", None),
        "metrics": means,
        "merit": value if value is None or spec.evaluate.goal_for(metric) == "max" else -value,
        "scored_samples": sum(samples),
        **_cover(rows),
    }
