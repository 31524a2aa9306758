"""A round's scores as the registry keeps them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from potluck.job.spec import JobSpec
from potluck.text import printable

_MOST_METRICS = 20


def tidy_metrics(metrics: Mapping[str, float]) -> dict[str, float]:
    finite = sorted((printable(name, 40), value) for name, value in metrics.items() if abs(value) < 1e30)
    return dict(finite[:_MOST_METRICS])


class Scores(NamedTuple):
    loss: float | None = None
    accuracy: float | None = None
    metrics: dict[str, float] | None = None

    @classmethod
    def of(cls, spec: JobSpec, loss: float, accuracy: float, metrics: Mapping[str, float]) -> "Scores":
        if spec.train.targets == "tokens":
            metrics = {**metrics, "perplexity": math.exp(min(loss, 100))}
        return cls(
            loss if math.isfinite(loss) else None,
            accuracy if spec.train.targets == "classes" else None,
            tidy_metrics(metrics),
        )
