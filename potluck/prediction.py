"""Predictions on raw samples, through the same inputs as in training."""

from __future__ import annotations

import os
import tempfile
import warnings
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from potluck.data.opening import open_source
from potluck.data.source import Source
from potluck.errors import PotluckError
from potluck.inputs.base import Reading
from potluck.job.recipe import Recipe
from potluck.models.building import Built
from potluck.training.objective import Objective
from potluck.units import count

_AT_ONCE = 32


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

    def _of_source(self, source: Source, notices: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        reading = Reading(
            self.recipe.targets, tokenizer_files=Path(self._files.name) if self._files else None
        )
        objective = Objective(self.recipe, self._built)
        for x, names in self.recipe.inputs.queries(source, reading):
            for start in range(0, len(x), _AT_ONCE):
                with torch.no_grad():
                    batch = _Batch(objective, self._built, np.array(x[start : start + _AT_ONCE]), reading)
                    predictions = objective.task.predict(batch)
                yield from zip(names[start:], predictions)
        notices += [*source.skipped.notices, *source.notices]
        if source.cut:
            notices.append(f"cut {count(source.cut, 'sample')} short, to the tokens that the model reads")


class _Batch:
    def __init__(self, objective: Objective, built: Built, x: NDArray[Any], reading: Reading) -> None:
        self._tensors, self._built, self._reading = objective.tensors(x), built, reading
        self._inputs: Any = objective.inputs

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
        tokenizer, model = self._inputs.load(self._reading), self._built.module
        written = model.generate(self._tensors["input_ids"], tokenizer.eos_token_id)  # type: ignore[operator]
        return str(tokenizer.decode(written, skip_special_tokens=True))
