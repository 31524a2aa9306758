"""From stored samples to a model's input."""

from __future__ import annotations

import torch
from torch import Tensor

from potluck.data.dataset import Dataset
from potluck.job.recipe import arranged


class Batches:
    def __init__(self, data: Dataset, device: torch.device) -> None:
        x = torch.from_numpy(data.x)
        if len(data.shape) == 2:
            x = x.unsqueeze(1)
        elif arranged(data.shape) != data.shape:
            x = x.permute(0, 3, 1, 2)
        self._x, self._y, self._device = x, torch.from_numpy(data.y), device

    def __len__(self) -> int:
        return len(self._y)

    def take(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        # Pixels cross to the GPU as bytes, a quarter of their size as floats.
        x = self._x.index_select(0, rows).to(self._device)
        return x.float().div_(255) if x.dtype == torch.uint8 else x, self._y[rows].to(self._device)
