"""Predictions on raw samples, through the same inputs as in training."""

from __future__ import annotations

import functools
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from potluck.data.opening import open_source
from potluck.data.source import Source
from potluck.errors import PotluckError
from potluck.hub import load_tokenizer
from potluck.inputs.base import Queries, Reading
from potluck.inputs.text import Tokens
from potluck.job.recipe import Recipe
from potluck.models.building import Built
from potluck.models.transformer import Transformer
from potluck.models.writing import Transcript, Writing
from potluck.training.objective import Objective
from potluck.units import count

_AT_ONCE = 32


class Written(NamedTuple):
    text: str
    tokens: int
    ended: bool  # by itself or at a stop, and not for lack of room


class Predictor:
    def __init__(
        self, recipe: Recipe, built: Built, files: tempfile.TemporaryDirectory[str] | None = None
    ) -> None:
        self.recipe, self._built, self._files = recipe, built, files

    def predict(self, samples: Sequence[Any]) -> list[dict[str, Any]]:
        """One dictionary for each of some texts, rows, images, arrays or lists of messages."""
        notices: list[str] = []
        predictions = [prediction for _, prediction in self.of_samples(samples, notices)]
        for notice in notices:
            warnings.warn(notice, stacklevel=2)
        return predictions

    def of_samples(self, samples: Any, notices: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each with a name for its sample. After the last, `notices` has what may make them less sure."""
        if isinstance(samples, (str, bytes, dict, os.PathLike, Image.Image)):
            raise PotluckError("predict takes a list of samples. For one, write predict([sample]).")
        samples = samples.to_dict("records") if hasattr(samples, "columns") else list(samples)
        return self._of_source(self.recipe.inputs.source_of(samples), notices) if samples else iter(())

    def of_files(self, paths: Sequence[Path], notices: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        recipe = self.recipe
        options = recipe.options.model_copy(update={"form": "none", "label": None})
        with open_source(paths, options) as source:
            source.columns = [name for name in source.columns if name not in recipe.targets.columns]
            yield from self._of_source(source, notices)

    def prepare(self, samples: Sequence[Any], notices: list[str]) -> list[NDArray[Any]]:
        """Raw samples as batches for `answer`, which may be joined with others of their shape and type."""
        return [x for x, _ in self._queries(self.recipe.inputs.source_of(samples), notices)]

    def prepare_tensor(self, x: NDArray[Any], notices: list[str]) -> list[NDArray[Any]]:
        batches = self.recipe.inputs.of_tensor(x, self._reading)
        notices += _cuts(sum(map(self._overflows, batches)))
        return batches

    def answer(self, x: NDArray[Any]) -> list[dict[str, Any]]:
        with torch.no_grad():
            batch = _Batch(self._objective.tensors(x), self._built, lambda: self.write(x, Writing()).text)
            return self._objective.task.predict(batch)

    def prompt_room(self, writing: Writing) -> int:
        """Of a longer prompt, the start is cut off."""
        return cast(Transformer, self._built.module).prompt_room(writing.most_tokens)

    def write(
        self, x: NDArray[Any], writing: Writing, go_on: Callable[[str], bool] = lambda _: True
    ) -> Written:
        """Continues one prompt. After each token, `go_on` is given the text that is new, if any is."""
        tokenizer = self._reading.tokenizer
        transcript = Transcript(tokenizer, writing.stops)
        tokens = cast(Transformer, self._built.module).generate(
            self._objective.tensors(x)["input_ids"],
            tokenizer.eos_token_id,
            writing,
            lambda so_far: go_on(transcript.news(so_far)) and not transcript.stopped,
        )
        go_on(transcript.news(tokens, last=True))
        ended = transcript.stopped or tokens[-1:] == [tokenizer.eos_token_id]
        return Written(transcript.text, len(tokens), ended)

    @functools.cached_property
    def _objective(self) -> Objective:
        return Objective(self.recipe, self._built)

    @functools.cached_property
    def _reading(self) -> Reading:
        inputs, reading = self.recipe.inputs, Reading(self.recipe.targets)
        if not isinstance(inputs, Tokens):
            return reading
        return reading._replace(
            tokenizer=load_tokenizer(Path(self._files.name)) if self._files else inputs.load(reading)
        )

    def _of_source(self, source: Source, notices: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        for x, names in self._queries(source, notices):
            for start in range(0, len(x), _AT_ONCE):
                yield from zip(names[start:], self.answer(np.array(x[start : start + _AT_ONCE])))

    def _queries(self, source: Source, notices: list[str]) -> Iterator[Queries]:
        for some in self.recipe.inputs.queries(source, self._reading):
            if len(some.x) and not some.x.size:
                raise PotluckError("a sample is empty. Give the model something to read.")
            source.cut += self._overflows(some.x)
            yield some
        notices += [*source.skipped.notices, *source.notices, *_cuts(source.cut)]

    def _overflows(self, x: NDArray[Any]) -> bool:
        return self._objective.task.generates and x.shape[1] > self.prompt_room(Writing())


def _cuts(samples: int) -> list[str]:
    return [f"cut {count(samples, 'sample')} short, to the tokens that the model reads"] if samples else []


class _Batch:
    def __init__(self, tensors: Mapping[str, Tensor], built: Built, write: Callable[[], str]) -> None:
        self._tensors, self._built, self._write = tensors, built, write

    def tensors(self) -> Mapping[str, Tensor]:
        return self._tensors

    def output(self) -> Tensor:
        output = self._built.module(self._built.argument(self._tensors))
        if not isinstance(output, Tensor):
            raise PotluckError(
                f"the model gives a {type(output).__name__}, not one tensor. Call it in place of predict."
            )
        return output

    def continuation(self) -> str:
        return self._write()
