"""Each sample from itself, with no labels. One that comes back badly is unlike those that were trained on."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Mapping

from potluck.counts import Counts
from potluck.tasks._base import Runner, as_array
from potluck.tasks._measures import count_errors
from potluck.tasks.regression import Regression

if TYPE_CHECKING:
    from torch import Tensor


class Reconstruction(Regression):
    form = "none"
    takes = ("table", "arrays")

    @property
    def outputs(self) -> int:
        return math.prod(self.inputs.model_shape)

    def default_arguments(self, model: str) -> dict[str, Any]:
        """With no narrow layer, a model would learn to copy anything."""
        return (
            {"hidden": [128, 128], "bottleneck": min(16, math.ceil(self.outputs / 4))}
            if model == "mlp"
            else {}
        )

    def target(self, tensors: Mapping[str, Tensor], y: Tensor) -> Tensor:
        return tensors["x"].flatten(1).float()

    def count(self, output: Tensor, target: Tensor) -> Counts:
        return count_errors(as_array(self.shaped(output, len(target))), as_array(target))

    def predict(self, runner: Runner) -> list[dict[str, Any]]:
        actual = runner.tensors()["x"].flatten(1)
        errors = (as_array(self.shaped(runner.output(), len(actual))) - as_array(actual)) ** 2
        return [{"error": error} for error in errors.mean(axis=1).tolist()]
