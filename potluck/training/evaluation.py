"""Scores a model."""

from __future__ import annotations

from typing import Iterable

import torch
from torch import nn

from potluck.training.batches import Batches
from protos.v1.device_pb2 import Score

_BATCH = 256


def evaluate(model: nn.Module, parts: Iterable[Batches]) -> Score:
    model.eval()
    dtype = next(model.parameters()).dtype
    samples, loss, correct = 0, 0.0, 0
    with torch.no_grad():
        for part in parts:
            for rows in torch.arange(len(part)).split(_BATCH):
                x, y = part.take(rows)
                logits = model(x.to(dtype)).float()
                loss += float(nn.functional.cross_entropy(logits, y, reduction="sum"))
                correct += int((logits.argmax(1) == y).sum())
            samples += len(part)
    return Score(samples=samples, loss=loss / samples, accuracy=correct / samples)
