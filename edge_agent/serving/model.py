"""One export, loaded and tried, and what it takes and gives."""

from __future__ import annotations

import json
import threading
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from edge_agent.serving.folding import fold_batch_norms
from edge_agent.serving.tensors import datatype_of
from potluck.errors import PotluckError
from potluck.inference import Export, read_export
from potluck.inputs.base import RawForm
from potluck.models.sources import ModelSource
from potluck.models.torchscript import cause_of
from potluck.models.writing import Writing

NAME = "model"
TENSOR = "x"


class ServedModel:
    def __init__(self, export: Export) -> None:
        self.round, self.recipe, self.predictor = export.about.round, export.about.recipe, export.predictor
        self.generates, self._preparing = self.recipe.task.generates, threading.Lock()
        inputs, targets = self.recipe.inputs, self.recipe.targets
        if any(parameter.isnan().any() for parameter in export.model.parameters()):
            raise PotluckError("some of its weights are not numbers. Export an earlier round.")
        # A first answer shows that the model works and what it gives, and spares a client the slowest call.
        example = inputs.example(1, targets).x
        if self.generates:
            outputs = as_outputs([{"text": self.predictor.write(example[:, :2], Writing(1)).text}])
        else:
            outputs = as_outputs(self.predictor.answer(example))
        facts = {
            "task": self.recipe.task_name,
            "classes": targets.class_names if "probabilities" in outputs else None,
            "columns": inputs.column_names,
            "categories": inputs.categories,
        }
        numbers = "INT64" if self.recipe.options.text else "FP32"
        # All that a client relies on, as the protocol's metadata has it.
        self.interface: dict[str, Any] = {
            "inputs": [
                *({"name": form, "datatype": "BYTES", "shape": [-1]} for form in inputs.raw_forms),
                {"name": TENSOR, "datatype": numbers, "shape": [-1, *inputs.tensor_shape]},
            ],
            "outputs": [
                {"name": name, "datatype": datatype_of(array), "shape": [-1, *array.shape[1:]]}
                for name, array in outputs.items()
            ],
            "parameters": {key: value for key, value in facts.items() if value},
        }

    def prepare(self, form: RawForm, samples: Sequence[Any], notices: list[str]) -> list[NDArray[Any]]:
        if form == "image":
            return self.predictor.prepare(samples, notices)
        with self._preparing:  # a tokeniser changes its own settings as it works
            return self.predictor.prepare(samples, notices)


class Loader(NamedTuple):
    path: Path
    allow_code: Sequence[str] = ()
    device: torch.device = torch.device("cpu")
    allow_scripts: bool = True

    def load(self) -> ServedModel:
        try:
            export = read_export(self.path, self.allow_code, self.device, self.allow_scripts)
            source = ModelSource(export.about.recipe.model)
            if not (source.is_own or source.from_hub):  # other people's models may rely on their layout
                fold_batch_norms(export.model.eval())
                if self.device.type == "cpu":  # convolutions gain a tenth or more
                    export.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            try:
                return ServedModel(export)
            except PotluckError as error:
                raise error.at(self.path) from None
        except PotluckError:
            raise
        except Exception as error:  # a damaged file or an owner's model may raise anything
            advice = "Export it again" if self.device.type == "cpu" else "Try --accelerator cpu"
            raise PotluckError(
                f"{self.path} does not run on {self.device} ({cause_of(error)[:300]}). {advice}."
            ) from None


def as_outputs(predictions: Sequence[dict[str, Any]]) -> dict[str, NDArray[Any]]:
    """A tensor for each key of `predict`'s answers."""
    outputs = {}
    for key, first in predictions[0].items():
        values = [prediction[key] for prediction in predictions]
        if key == "labels":  # samples have different numbers of them
            outputs[key] = np.array([json.dumps(names) for names in values], object)
        elif isinstance(first, str):
            outputs[key] = np.array(values, object)
        else:
            outputs[key] = np.array([[*v.values()] for v in values] if isinstance(first, dict) else values)
            if not np.isfinite(outputs[key]).all():
                raise PotluckError("the model's answer is not a finite number. Check the scale of the input.")
    return outputs
