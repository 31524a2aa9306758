"""The assistant's side of a conversation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Mapping

from potluck.data.dataset import Dataset
from potluck.inputs.text import PADDING
from potluck.tasks.language_model import LanguageModel

if TYPE_CHECKING:
    from torch import Tensor


class Chat(LanguageModel):
    takes = ("conversation",)

    def terms(self, batch: Dataset) -> float:
        return int(batch.y[:, 1:].sum())

    def target(self, tensors: Mapping[str, Tensor], y: Tensor) -> Tensor:
        tokens = tensors["input_ids"]
        return tokens.masked_fill(y[:, : tokens.size(1)] == 0, PADDING)[:, 1:]
