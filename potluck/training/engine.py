"""Runs a job's model. It takes tensors and gives tensors, so that it can also stand in a sandbox."""

from __future__ import annotations

import gc
import math
from typing import Callable, NamedTuple, Protocol, TypeVar

import torch

from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.errors import Code, PotluckError
from potluck.job.recipe import Recipe, noise_level
from potluck.models.building import build
from potluck.models.builtin import FASTER_CHANNELS_LAST
from potluck.models.layout import Layout, Weights, dtype_name
from potluck.models.sizing import within_memory
from potluck.training.crosscheck import Expected, expectation, fault_of
from potluck.training.devices import empty_cache, place
from potluck.training.evaluation import evaluate
from potluck.training.exports import About, export_safetensors, export_torchscript
from potluck.training.loop import GoOn, Plan, Trained, train
from potluck.training.memory import DoesNotFitError, Fit, is_out_of_memory, smallest_batch
from potluck.training.objective import Objective
from potluck.training.private_loop import train_privately
from protos.v1.device_pb2 import Score

Result = TypeVar("Result")

_CPU = torch.device("cpu")
_CHECKED_SAMPLES = 4
# A convolutional network keeps up to some 700 bytes for each value that goes in.
_COPIES_TO_CHECK, _ACTIVATION_BYTES, _LEAST_ACTIVATIONS = 6, 1000, 500_000_000


class Update(NamedTuple):
    trained: Trained
    changes: Weights
    optimizer_state: Weights


class Engine(Protocol):
    layout: Layout
    notices: list[str]  # for the owner, from building the model

    def first_weights(self) -> Weights:
        """Only before anything else is asked."""

    def check(self, weights: Weights, data: Blocks, spare: int) -> str:
        """Tries a step against the CPU's, if that fits in `spare` bytes, and falls back if it is wrong.

        It says why it did, or nothing.
        """

    def train(
        self,
        weights: Weights,
        data: Blocks,
        plan: Plan,
        state: Weights,
        go_on: GoOn,
        residual: Weights | None = None,
    ) -> Update:
        """It starts from `weights` plus the residual. The changes are from `weights`, so they include it."""

    def evaluate(self, weights: Weights, data: Blocks, fit: Fit) -> Score: ...

    def export(self, weights: Weights, about: About, torchscript: bool) -> bytes: ...


class LocalEngine:
    def __init__(self, recipe: Recipe, device: torch.device, script: bytes = b"") -> None:
        self._recipe, self._device, self._script = recipe, device, script
        with within_memory(recipe):
            built = build(recipe, script, device)
        self.model, self.notices = place(built.module, device), built.notices
        if device.type == "cpu" and recipe.model.name in FASTER_CHANNELS_LAST:
            self.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.layout = Layout.of(self.model, recipe.exact_buffers)
        if not self.layout.parameter_count:
            raise PotluckError("the model has no parameter to train. Check [model] freeze and requires_grad.")
        self.objective = Objective(recipe, built)

    def first_weights(self) -> Weights:
        return self.layout.read(self.model)

    def check(self, weights: Weights, data: Blocks, spare: int) -> str:
        if self._device == _CPU and not self.objective.half:
            return ""
        batch = data.block(0).take(slice(1 if self._recipe.task.generates else _CHECKED_SAMPLES))
        size = sum(parameter.numel() for parameter in self.model.parameters()) * 4
        expected, values = None, len(batch) * math.prod(self._recipe.inputs.model_shape)
        if _COPIES_TO_CHECK * size + max(_LEAST_ACTIVATIONS, _ACTIVATION_BYTES * values) <= spare:
            try:
                expected = self._on_cpu()._expectation(weights, batch)
            except Exception as error:  # an owner's model may raise anything
                if not is_out_of_memory(error):
                    return ""  # that is the job's doing, and training will say so
            if expected and not expected.step.finite:
                return ""
        self.layout.write(self.model, weights)
        half, self.objective.half = self.objective.half, None
        if not (fault := fault_of(self.model, self.objective, batch, expected)):
            self.objective.half = half
            if half and (fault := fault_of(self.model, self.objective, batch, expected)):
                self.objective.half = None
                return f"a step in {dtype_name(half)} is wrong here ({fault}), so this job trains in float32"
            return ""
        problem = f"a step on {self._device} is wrong ({fault})"
        if not expected:
            raise PotluckError(f"{problem}, and the CPU cannot take its place", Code.WRONG_STEP)
        failed, fallback = self._device, self._on_cpu()
        self._device, self.model, self.objective = _CPU, fallback.model, fallback.objective
        gc.collect()
        empty_cache(failed)
        return f"{problem}, so this job trains on the CPU, which is far slower"

    def _on_cpu(self) -> LocalEngine:
        engine = LocalEngine(self._recipe, _CPU, self._script)
        engine.objective.half = None
        return engine

    def _expectation(self, weights: Weights, batch: Dataset) -> Expected:
        self.layout.write(self.model, weights)
        return expectation(self.model, self.objective, batch)

    def train(
        self,
        weights: Weights,
        data: Blocks,
        plan: Plan,
        state: Weights,
        go_on: GoOn,
        residual: Weights | None = None,
    ) -> Update:
        model, layout = self.model, self.layout

        def attempt(fit: Fit) -> Update:
            # A half-precision model starts from a rounded copy of the weights.
            # Rounding would swallow its residual, which is added afterwards.
            rounded = any(parameter.dtype != torch.float32 for parameter in model.parameters())
            layout.write(model, weights, None if rounded else residual)
            start = layout.read(model) if rounded else weights
            work = data, plan.model_copy(update={"fit": fit}), state, go_on
            try:
                if noise_level(self._recipe) == "sample":
                    trained, kept = train_privately(model, self.objective, self._recipe, *work)
                else:
                    trained, kept = train(model, self.objective, *work)
            finally:
                model.zero_grad()
            changes = layout.changes_in(model, start)
            for name, left_out in residual.items() if residual and rounded else ():
                changes[name].add_(left_out)
            return Update(trained, changes, kept)

        return self._fitting(attempt, plan.fit, plan.spec.batch_size)

    def evaluate(
        self, weights: Weights, data: Blocks, fit: Fit, on_batch: Callable[[], object] = lambda: None
    ) -> Score:
        self.layout.write(self.model, weights)
        size = max(2, self._recipe.train.batch_size)
        return self._fitting(
            lambda f: evaluate(self.model, self.objective, data, f.micro_batch or size, on_batch), fit, size
        )

    def export(self, weights: Weights, about: About, torchscript: bool) -> bytes:
        try:
            self.layout.write(place(self.model, _CPU).eval(), weights)
            return (export_torchscript if torchscript else export_safetensors)(self.model, about)
        finally:
            place(self.model, self._device)

    def _fitting(self, attempt: Callable[[Fit], Result], first: Fit, batch_size: int) -> Result:
        """Starts over in less memory each time that it runs out, since a step may have been half taken."""
        fit: Fit | None = first
        while fit:
            try:
                return attempt(fit)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            fit = fit.tighter(batch_size, smallest_batch(self.layout.entries))
            gc.collect()
            empty_cache(self._device)
        raise DoesNotFitError
