"""Runs a model over held-out data, and counts what its scores are made from."""

from __future__ import annotations

import contextlib
from typing import Any, Callable

import numpy as np
import torch
from torch import Tensor, nn

from potluck.counts import Counts, add_counts, pack_counts
from potluck.data.blocks import Blocks
from potluck.errors import PotluckError
from potluck.training.objective import Objective
from protos.v1.device_pb2 import Score

_MOST_KEPT_VALUES = 50_000_000


def evaluate(
    model: nn.Module, objective: Objective, data: Blocks, batch_size: int, on_batch: Callable[[], object]
) -> Score:
    model.eval()
    terms, loss, own = 0.0, 0.0, _OwnMetrics(objective.own_metrics)
    counts: Counts = {}
    with torch.no_grad():
        for number, size in enumerate(data.sizes):
            lengths = objective.inputs.lengths(data.block(number))
            order = np.arange(size) if lengths is None else np.argsort(lengths, kind="stable")
            for start in range(0, size, batch_size):
                batch = data.block(number).take(order[start : start + batch_size])
                on_batch()
                (output, target), more = objective.run(model, batch), objective.terms(batch)
                terms, loss = terms + more, loss + more * float(objective.loss(output, target))
                own.add(output, target)
                # A model with its own loss may give anything.
                with contextlib.suppress(*[PotluckError] * bool(objective.own_loss)), np.errstate(
                    all="ignore"
                ):
                    if isinstance(output, Tensor):
                        counts = add_counts(counts, objective.task.count(output.float(), target))
        return Score(
            samples=len(data),
            terms=terms,
            loss=loss / terms,
            counts=pack_counts(counts),
            metrics=own.result(),
        )


class _OwnMetrics:
    """A model's `metrics` sees all samples at once, unless they are very many. A mean of AUCs is no AUC."""

    def __init__(self, method: Callable[..., Any] | None) -> None:
        self._method, self._values = method, 0
        self._batches: list[tuple[Any, Tensor]] = []
        self._results: list[tuple[int, dict[str, float]]] = []

    def add(self, output: Any, target: Tensor) -> None:
        if self._method:
            self._batches.append((output, target))
            parts = output if isinstance(output, tuple) else (output,)
            joinable = all(isinstance(part, Tensor) and part.shape[:1] == target.shape[:1] for part in parts)
            self._values += sum(part.numel() for part in parts) if joinable else _MOST_KEPT_VALUES
            if self._values >= _MOST_KEPT_VALUES:
                self._ask()

    def result(self) -> dict[str, float]:
        self._ask()
        total = sum(samples for samples, _ in self._results)
        names = self._results[0][1] if self._results else ()
        return {
            name: sum(samples * found[name] for samples, found in self._results) / total for name in names
        }

    def _ask(self) -> None:
        if self._method and self._batches:
            outputs, targets = zip(*self._batches)
            output = outputs[0]
            if outputs[1:]:
                output = (
                    tuple(map(torch.cat, zip(*outputs))) if isinstance(output, tuple) else torch.cat(outputs)
                )
            found = self._method(output, target := torch.cat(targets))
            self._results.append((len(target), {str(name): float(value) for name, value in found.items()}))
            self._batches, self._values = [], 0
