"""Each token of a text, from those before it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Mapping

from potluck.counts import Counts, Tally
from potluck.data.dataset import Dataset
from potluck.inputs.text import PADDING
from potluck.tasks._base import Runner, Scores, Task

if TYPE_CHECKING:
    from torch import Tensor


class LanguageModel(Task):
    form = "none"
    losses = ("causal_lm",)
    metrics = ("perplexity", "token_accuracy")
    takes = ("documents",)
    generates = True

    def terms(self, batch: Dataset) -> float:
        return int((batch.x[:, 1:] != PADDING).sum())

    def target(self, tensors: Mapping[str, Tensor], y: Tensor) -> Tensor:
        return tensors["input_ids"].masked_fill(tensors["attention_mask"] == 0, PADDING)[:, 1:]

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.cross_entropy(output.flatten(0, 1), target.flatten(), ignore_index=PADDING)

    def count(self, output: Tensor, target: Tensor) -> Counts:
        return {
            "tokens": Tally.sums([int((output.argmax(-1) == target).sum()), int((target != PADDING).sum())])
        }

    def scores(self, counts: Counts, loss: float) -> Scores:
        right, tokens = counts["tokens"].dense(2)
        return Scores({"perplexity": math.exp(min(loss, 100)), "token_accuracy": right / tokens})

    def predict(self, runner: Runner) -> list[dict[str, Any]]:
        return [{"text": runner.continuation()}]
