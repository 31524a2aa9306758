"""A round's scores as the registry keeps them."""

from collections.abc import Sequence
from typing import Any

from coordinator.cover import CROWD
from coordinator.registry.tables import AssignmentRow
from potluck.errors import MalformedError
from potluck.job.recipe import Recipe
from potluck.job.spec import JobSpec
from potluck.training.scoring import merged_scores
from protos.v1.device_pb2 import Score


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


def device_columns(recipe: Recipe, score: Score) -> dict[str, Any]:
    """An assignment's, from its device's score on held-out data."""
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


def holdout_columns(spec: JobSpec, recipe: Recipe, rows: Sequence[AssignmentRow]) -> dict[str, Any]:
    """From one assignment of each device that has scored the model."""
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
    ids = sorted(row.device_id for row in rows) if len(rows) < CROWD else None
    return {**score_columns(spec, recipe, scores), "scored_devices": len(rows), "scored_by": ids}
