"""How a language model picks each token, and how its tokens become text while it writes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Sequence

import torch
from torch import Tensor


class Writing(NamedTuple):
    most_tokens: int = 256
    temperature: float = 0.0  # 0 takes the likeliest token each time
    top_p: float = 1.0
    seed: int | None = None
    stops: Sequence[str] = ()


class Draw:
    """Draws a token, and rules out all others. transformers would draw from the whole process's generator."""

    def __init__(self, writing: Writing) -> None:
        self._writing, self._generator = writing, torch.Generator()
        self._generator.seed() if writing.seed is None else self._generator.manual_seed(writing.seed % 2**63)

    def __call__(self, _tokens: Tensor, scores: Tensor) -> Tensor:
        logits = scores[0].cpu().double()
        chances, order = (
            ((logits - logits.max()) / self._writing.temperature).softmax(0).sort(descending=True)
        )
        kept = 1 + int((chances.cumsum(0) < self._writing.top_p).sum())
        only = torch.full_like(scores, -math.inf)
        only[0, int(order[torch.multinomial(chances[:kept], 1, generator=self._generator)])] = 0
        return only


class Transcript:
    """Gives out text only once no later token can change it."""

    def __init__(self, tokenizer: Any, stops: Sequence[str]) -> None:
        self._tokenizer, self._stops = tokenizer, stops
        self.text, self.stopped, self._given = "", False, 0
        # The start of a stop is held back, and what a tokeniser may yet tidy, such as the space of " n't".
        tidied = 3 if getattr(tokenizer, "clean_up_tokenization_spaces", False) else 0
        self._held = tidied + max(map(len, stops), default=1) - 1

    def news(self, tokens: Sequence[int], last: bool = False) -> str:
        text = str(self._tokenizer.decode(tokens, skip_special_tokens=True))
        places = [text.index(stop) for stop in self._stops if stop in text]
        self.text, self.stopped = text[: min(places, default=None)], bool(places)
        # A character whose bytes lie in several tokens reads as U+FFFD until the last has come.
        sure = len(self.text) if last or places else len(text.rstrip("\ufffd")) - self._held
        start, self._given = self._given, max(self._given, sure)
        return self.text[start : self._given]
