"""Any number of classes for each sample, with a logit for each class."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from potluck.counts import Counts, Tally
from potluck.tasks._base import Runner, Scores, Task, as_array
from potluck.tasks._measures import MOST_RANKED, NO_SKILL, class_scores

if TYPE_CHECKING:
    from torch import Tensor


class Multilabel(Task):
    form = "sets"
    losses = ("bce",)
    metrics = ("accuracy", "auc", "f1", "precision", "recall")
    metric = "f1"

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        from torch.nn import functional

        weights = output.new_tensor(self.targets.weights) if self.targets.weights else None
        return functional.binary_cross_entropy_with_logits(
            self.shaped(output, len(target)), target, pos_weight=weights
        )

    def count(self, output: Tensor, target: Tensor) -> Counts:
        logits, actual = as_array(self.shaped(output, len(target))), as_array(target) > 0.5
        predicted = logits > 0
        sums = {"hits": predicted & actual, "predicted": predicted, "actual": actual}
        counts = {name: Tally.sums(ticks.sum(axis=0)) for name, ticks in sums.items()}
        counts["exact"] = Tally.sums([(predicted == actual).all(axis=1).sum(), len(actual)])
        return {**counts, "ranks": Tally.histogram(logits, actual)} if self.outputs <= MOST_RANKED else counts

    def grids(self) -> Counts:
        return {"ranks": Tally.histogram_grid(self.outputs)} if self.outputs <= MOST_RANKED else {}

    def scores(self, counts: Counts, loss: float) -> Scores:
        hits, predicted, actual = (
            counts[name].dense(self.outputs) for name in ("hits", "predicted", "actual")
        )
        means, details = class_scores(
            self.targets.class_names, hits, predicted, actual, np.arange(self.outputs)
        )
        (exact, samples), auc = counts["exact"].dense(2), counts["ranks"].auc() if "ranks" in counts else None
        return Scores(
            {"accuracy": exact / samples, "auc": auc, **means}, details, auc is not None and auc <= NO_SKILL
        )

    def predict(self, runner: Runner) -> list[dict[str, Any]]:
        output = runner.output()
        rows = as_array(self.shaped(output, len(output)).double().sigmoid()).tolist()
        chances = [dict(zip(self.targets.class_names, row)) for row in rows]
        return [
            {"labels": [name for name in one if one[name] > 0.5], "probabilities": one} for one in chances
        ]
