"""The score by which a job's best round is chosen."""

from typing import NamedTuple

from coordinator.registry.progress import Point
from coordinator.registry.tables import JobRow, RoundRow
from dashboard.markup import ABSENT
from potluck.job.spec import EvaluateSpec
from potluck.tasks import NAMES, task_named
from potluck.units import format_number, format_share


def scores_of(row: RoundRow) -> dict[str, float]:
    scores = {"accuracy": row.test_accuracy, "loss": row.test_loss, **(row.metrics or {})}
    return {name: value for name, value in scores.items() if value is not None}


def shown_score(name: str, value: float | None) -> str:
    return ABSENT if value is None else format_share(value, 2) if name == "accuracy" else format_number(value)


class Metric(NamedTuple):
    name: str
    sign: int  # of its merit

    @classmethod
    def of(cls, job: JobRow, scored: RoundRow) -> "Metric | None":
        evaluate, scores = EvaluateSpec(**job.settings["evaluate"]), scores_of(scored)
        name = next((name for name in (evaluate.metric, *scores) if name in scores), None)
        return cls(name, 1 if evaluate.goal_for(name) == "max" else -1) if name else None

    @property
    def is_ours(self) -> bool:
        return self.name == "loss" or any(self.name in task_named(task).metrics for task in NAMES)

    def at(self, point: Point | RoundRow) -> float | None:
        if self.name in ("accuracy", "loss"):
            return point.test_accuracy if self.name == "accuracy" else point.test_loss
        return None if point.merit is None else self.sign * point.merit

    def shown(self, value: float | None) -> str:
        return shown_score(self.name, value)
