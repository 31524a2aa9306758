"""What a model is asked to do: its inputs, its loss and its metrics."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor, nn

from potluck.data.dataset import Dataset
from potluck.data.text import PADDING
from potluck.errors import PotluckError
from potluck.job.recipe import Recipe
from potluck.training.inputs import Inputs

_REGRESSIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mse": nn.functional.mse_loss,
    "mae": nn.functional.l1_loss,
    "huber": nn.functional.huber_loss,
}


class Objective:
    def __init__(self, recipe: Recipe, model: nn.Module) -> None:
        first = next(model.parameters())
        self.device, self._dtype = first.device, first.dtype
        self._recipe, self._targets, self._inputs = (
            recipe,
            recipe.train.targets,
            Inputs(recipe).to(self.device),
        )
        own = recipe.model.kind == "python"
        self._own_loss: Any = getattr(model, "loss", None) if own else None
        self._own_metrics: Any = getattr(model, "metrics", None) if own else None
        self.augments = bool(self._inputs.crop or self._inputs.flip)

    def weight(self, batch: Dataset) -> int:
        """How many terms the batch's mean loss has."""
        return int((batch.x[:, 1:] != PADDING).sum()) if self._targets == "tokens" else len(batch)

    def tensors(self, batch: Dataset, chances: Tensor | None = None) -> tuple[Tensor, Tensor]:
        # Pixels cross to the GPU as bytes, a quarter of their size as floats.
        x = torch.from_numpy(batch.x).to(self.device)
        if self._targets == "tokens":
            return x[:, :-1].clamp(min=0).long(), x[:, 1:].long()
        x = self._inputs(x) if chances is None else self._inputs.augmented(x, chances)
        return x.to(self._dtype) if x.is_floating_point() else x, torch.from_numpy(batch.y).to(self.device)

    def loss(self, output: Any, y: Tensor) -> Tensor:
        if self._own_loss:
            own: Tensor = self._own_loss(output, y)
            return own.float().mean()
        output = self._checked(output, len(y)).float()
        if self._targets == "tokens":
            return nn.functional.cross_entropy(output.flatten(0, 1), y.flatten(), ignore_index=PADDING)
        if self._targets == "numbers":
            return _REGRESSIONS[self._recipe.train.loss](output.reshape(y.shape), y)
        return nn.functional.cross_entropy(output, y)

    def metrics(self, output: Any, y: Tensor) -> dict[str, float]:
        """Means over the batch."""
        metrics: dict[str, Tensor | float] = {}
        if self._targets == "numbers" and not self._own_loss:
            metrics["mae"] = (output.float().reshape(y.shape) - y).abs().mean()
        elif self._targets != "numbers" and isinstance(output, Tensor) and output.shape[:-1] == y.shape:
            name = "accuracy" if self._targets == "classes" else "token_accuracy"
            metrics[name] = (output.argmax(-1) == y)[y != PADDING].sum().item() / int((y != PADDING).sum())
        if self._own_metrics:
            metrics.update(self._own_metrics(output, y))
        return {str(name): float(value) for name, value in metrics.items()}

    def _checked(self, output: Any, samples: int) -> Tensor:
        if not isinstance(output, Tensor):
            raise PotluckError(f"the model gives a {type(output).__name__}. It must give one tensor.")
        wanted = self._recipe.classes
        if self._targets == "classes" and output.dim() == 2 and len(output) == samples:
            if output.size(1) < wanted:
                raise PotluckError(
                    f"the label {wanted - 1} is out of range: the model has {output.size(1)} outputs, "
                    f"for the labels 0 to {output.size(1) - 1}. Give it {wanted}."
                )
        elif self._targets == "classes" or (
            self._targets == "numbers" and output.numel() != samples * wanted
        ):
            raise PotluckError(
                f"the model gives shape {list(output.shape)} for a batch of {samples}. "
                f"It must give {[samples, wanted]}."
            )
        return output
