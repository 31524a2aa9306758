"""Scores a model."""

from __future__ import annotations

from collections import defaultdict
from typing import Callable

import numpy as np
import torch
from torch import nn

from potluck.data.blocks import Blocks
from potluck.training.objective import Objective
from protos.v1.device_pb2 import Score


def evaluate(
    model: nn.Module, objective: Objective, data: Blocks, batch_size: int, on_batch: Callable[[], object]
) -> Score:
    model.eval()
    weight, loss = 0, 0.0
    sums: dict[str, float] = defaultdict(float)
    with torch.no_grad():
        for block, size in enumerate(data.sizes):
            for start in range(0, size, batch_size):
                batch = data.block(block).take(np.arange(start, min(size, start + batch_size)))
                on_batch()
                x, y = objective.tensors(batch)
                output, terms = model(x), objective.weight(batch)
                weight, loss = weight + terms, loss + terms * float(objective.loss(output, y))
                for name, value in objective.metrics(output, y).items():
                    sums[name] += terms * value
    metrics = {name: total / weight for name, total in sums.items()}
    return Score(
        samples=len(data), loss=loss / weight, accuracy=metrics.pop("accuracy", 0.0), metrics=metrics
    )
