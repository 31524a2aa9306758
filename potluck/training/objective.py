"""A job's inputs, model and task, put together for one device."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from potluck.data.dataset import Dataset
from potluck.errors import PotluckError
from potluck.inputs.layers import layer_for
from potluck.job.recipe import Recipe
from potluck.models.building import Built
from potluck.training.precision import half_precision


class Objective:
    def __init__(self, recipe: Recipe, built: Built) -> None:
        first = next(built.module.parameters())
        self.device, self._dtype, self._built = first.device, first.dtype, built
        self.task, self.inputs, self.head = recipe.task, recipe.inputs, built.head
        self.half = half_precision(recipe.train.precision, built.module, self.device)
        self.layer = layer_for(recipe.inputs).to(self.device)
        methods = [
            getattr(built.module, name, None) if recipe.own_methods else None for name in ("loss", "metrics")
        ]
        self.own_loss, self.own_metrics = (method if callable(method) else None for method in methods)

    def terms(self, batch: Dataset) -> float:
        return len(batch) if self.own_loss else self.task.terms(batch)

    def tensors(self, x: Any, chances: Tensor | None = None) -> dict[str, Tensor]:
        # Pixels cross to the GPU as bytes, a quarter of their size as floats.
        tensors = self.layer.tensors(torch.from_numpy(x).to(self.device), chances)
        return {name: t.to(self._dtype) if t.is_floating_point() else t for name, t in tensors.items()}

    def run(
        self, forward: Callable[[Any], Any], batch: Dataset, chances: Tensor | None = None
    ) -> tuple[Any, Tensor]:
        """The model's output, and what it should have been."""
        tensors = self.tensors(batch.x, chances)
        return forward(self._built.argument(tensors)), self.task.target(
            tensors, torch.from_numpy(batch.y).to(self.device)
        )

    def training_loss(
        self,
        forward: Callable[[Any], Any],
        batch: Dataset,
        chances: Tensor | None = None,
        offsets: Sequence[float] | None = None,
    ) -> Tensor:
        """The loss itself is in float32. CUDA's autocast refuses some losses, such as BCE."""
        if not self.half:
            return self.loss(*self.run(forward, batch, chances), offsets)
        with torch.autocast(self.device.type, self.half):
            output, target = self.run(forward, batch, chances)
        widened = tree_map_only(Tensor, lambda t: t.float() if t.dtype == self.half else t, output)
        return self.loss(widened, target, offsets)

    def loss(self, output: Any, target: Tensor, offsets: Sequence[float] | None = None) -> Tensor:
        if self.own_loss:
            own: Tensor = self.own_loss(output, target)
            return own.float().mean()
        if not isinstance(output, Tensor):
            raise PotluckError(
                f"the model gives a {type(output).__name__}. It must give one tensor, or have its own loss()."
            )
        return self.task.loss(
            self.task.shifted(output.float(), offsets) if offsets else output.float(), target
        )
