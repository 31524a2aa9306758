"""One number for each sample, or several. The loss is on scaled values, and scores are in real units."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from potluck.counts import Counts
from potluck.data.options import LabelForm
from potluck.data.survey import Survey
from potluck.tasks._base import Runner, Scores, Task, as_array
from potluck.tasks._measures import count_errors, error_scores

if TYPE_CHECKING:
    from torch import Tensor


class Regression(Task):
    form: ClassVar[LabelForm] = "numbers"
    losses = ("mse", "mae", "huber")
    metrics = ("rmse", "mae", "r2")

    def guessing_loss(self, survey: Survey) -> float | None:
        moments = survey.labels.moments if survey.labels and self.loss_name == "mse" else []
        variances = np.array([m.squares / (m.count or 1) for m in moments] or [0.0])
        return 0.97 * float(np.mean(variances / np.square(self.targets.spread))) or None

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        from torch.nn import functional

        losses = {"mse": functional.mse_loss, "mae": functional.l1_loss, "huber": functional.huber_loss}
        loss: Tensor = losses[self.loss_name](self.shaped(output, len(target)), target)  # type: ignore[operator]
        return loss

    def count(self, output: Tensor, target: Tensor) -> Counts:
        predicted, actual = (
            self.targets.unscaled(as_array(t)) for t in (self.shaped(output, len(target)), target)
        )
        return count_errors(predicted, actual, np.resize(self.targets.mean, self.outputs))

    def scores(self, counts: Counts, loss: float) -> Scores:
        return error_scores(counts)

    def predict(self, runner: Runner) -> list[dict[str, Any]]:
        output = runner.output()
        values = self.targets.unscaled(as_array(self.shaped(output, len(output))))
        return [{"value": row.tolist() if len(row) > 1 else float(row[0])} for row in values]
