"""A round's scores as the registry keeps them."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from coordinator.aggregation.weighting import shares
from coordinator.cover import CROWD
from coordinator.registry.tables import AssignmentRow
from potluck.job.spec import JobSpec
from potluck.text import printable
from protos.v1.device_pb2 import Score

_MOST_METRICS = 20


def tidy_metrics(metrics: Mapping[str, float]) -> dict[str, float]:
    finite = sorted((printable(name, 40), value) for name, value in metrics.items() if abs(value) < 1e30)
    return dict(finite[:_MOST_METRICS])


def score_columns(spec: JobSpec, score: Score) -> dict[str, Any]:
    metrics = dict(score.metrics)
    if spec.train.targets == "tokens":
        metrics["perplexity"] = math.exp(min(score.loss, 100))
    return {
        "test_loss": score.loss if math.isfinite(score.loss) else None,
        "test_accuracy": score.accuracy if spec.train.targets == "classes" else None,
        "metrics": tidy_metrics(metrics),
        "scored_samples": score.samples,
    }


def holdout_columns(spec: JobSpec, rows: Sequence[AssignmentRow]) -> dict[str, Any]:
    """From one assignment of each device that has scored the model."""
    weights = shares([row.holdout_samples for row in rows], local=True)
    reports = [row.holdout_metrics or {} for row in rows]
    score = Score(
        samples=sum(row.holdout_samples for row in rows),
        loss=statistics.fmean([row.holdout_loss for row in rows], weights),
        accuracy=statistics.fmean([row.holdout_accuracy for row in rows], weights),
        metrics={
            name: statistics.fmean([report[name] for report in reports], weights)
            for name in reports[0]
            if all(name in report for report in reports)
        },
    )
    ids = sorted(row.device_id for row in rows) if len(rows) < CROWD else None
    return {**score_columns(spec, score), "scored_devices": len(rows), "scored_by": ids}
