"""The engine's side of the pipe, inside the sandbox."""

from __future__ import annotations

import time
from typing import Any, SupportsFloat

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from torch import nn

from potluck.allocator import keep_freed_memory
from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.data.options import Options
from potluck.errors import Code, PotluckError
from potluck.inputs.arrays import ArrayInputs
from potluck.inputs.table import Feature, TableInputs
from potluck.inputs.targets import Targets
from potluck.inputs.transform import Transform
from potluck.job.recipe import Recipe
from potluck.job.spec import CompressionSpec, ModelSpec, Training
from potluck.models.layout import Weights
from potluck.models.torchscript import cause_of, dump_script
from potluck.sandbox.channel import Channel
from potluck.tasks import NAMES, task_named
from potluck.training.engine import LocalEngine
from potluck.training.exports import About, Prepared
from potluck.training.loop import Plan
from potluck.training.memory import Fit

_REPORT_SECONDS = 0.1


class Service:
    def __init__(self, channel: Channel, setup: dict[str, Any]) -> None:
        self._channel, self._device = channel, torch.device(setup["device"])
        self._engine: LocalEngine | None = None
        self._rehearsed, self._reported_at = b"", 0.0
        keep_freed_memory()
        torch.set_num_threads(setup["threads"])
        if setup["memory_share"]:
            torch.cuda.set_per_process_memory_fraction(setup["memory_share"], self._device)

    def rehearse(self, checkpointing: bool) -> None:
        """Takes a model of our own through all that a job's may ask for."""
        layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout()
        self._rehearsed = self._rehearsed or dump_script(nn.Sequential(*layers, nn.Linear(2, 2)))
        data = Blocks.of(Dataset(np.ones((6, 8, 8), np.uint8), np.zeros(6, np.int64)))
        transform = Transform(
            resize=[6, 6], crop=[4, 4], flip=True, resized_crop=0.5, colour=0.1, rotation=5.0
        )
        recipe = Recipe(
            format=2,
            task_name="classification",
            model=ModelSpec(file="rehearsal"),
            inputs=ArrayInputs(shape=(1, 4, 4), transform=transform),
            targets=Targets(form="classes", size=2),
            options=Options(),
            seed=0,
            train=Training(
                loss="cross_entropy",
                optimizer="sgd",
                lr=0.1,
                momentum=0.9,
                batch_size=2,
                keep_optimizer=True,
                clip_grad_norm=1.0,
            ),
            compression=CompressionSpec(),
        )
        for name in NAMES:
            task_named(name)
        engine = LocalEngine(recipe, self._device, self._rehearsed)
        weights = engine.first_weights()
        for optimizer, fit in (("sgd", Fit()), ("adamw", Fit(checkpointing=checkpointing))):
            plan = Plan(spec=recipe.train.model_copy(update={"optimizer": optimizer}), seed=0, fit=fit)
            state = engine.train(weights, data, plan, {}, lambda *_: True).optimizer_state
            engine.train(
                weights, data, plan, safetensors.torch.load(safetensors.torch.save(state)), lambda *_: False
            )
        engine.evaluate(weights, data, Fit())
        for torchscript in (True, False):
            engine.export(weights, About(round=0, recipe=recipe), torchscript)
        # TorchScript reads a layer's source the first time that it compiles it.
        table = recipe.model_copy(update={"inputs": TableInputs(features=[Feature(name="x", kind="number")])})
        dump_script(Prepared(table, nn.Linear(1, 2)))

    def answer(self, request: dict[str, Any], content: bytes) -> None:
        try:
            self._answer(request, content)
        except EOFError:
            raise
        except Exception as error:
            code = error.code if isinstance(error, PotluckError) else Code.UNEXPECTED
            self._channel.send("error", code=code.value, text=cause_of(error))

    def _answer(self, request: dict[str, Any], content: bytes) -> None:
        kind, send = request["kind"], self._channel.send
        if kind == "open":
            self._engine = None
            self._engine = LocalEngine(Recipe.parse(request["recipe"]), self._device, content)
            send("done", layout=self._engine.layout.model_dump_json())
            return
        assert self._engine
        if kind == "first_weights":
            send("done", safetensors.torch.save(self._engine.first_weights()))
            return
        weights, state = unpack(content)
        if kind == "train":
            plan, data = Plan.model_validate_json(request["plan"]), Blocks(request["blocks"], self._block)
            update = self._engine.train(weights, data, plan, state, self._go_on)
            send(
                "done", pack(update.changes, update.optimizer_state), trained=update.trained.model_dump_json()
            )
        elif kind == "evaluate":
            fit, data = Fit.model_validate_json(request["fit"]), Blocks(request["blocks"], self._block)
            send(
                "done",
                self._engine.evaluate(weights, data, fit, lambda: self._go_on(0, 0)).SerializeToString(),
            )
        else:
            about = About.model_validate_json(request["about"])
            send("done", self._engine.export(weights, about, request["torchscript"]))

    def _block(self, number: int) -> Dataset:
        self._channel.send("block", number=number)
        return Dataset(**safetensors.numpy.load(self._channel.receive()[1]))

    def _go_on(self, completed: float, loss: SupportsFloat) -> bool:
        if time.monotonic() - self._reported_at < _REPORT_SECONDS:
            return True
        self._reported_at = time.monotonic()
        self._channel.send("step", completed=completed, loss=float(loss))
        return bool(self._channel.receive()[0]["go_on"])


def pack(weights: Weights, state: Weights | None = None) -> bytes:
    groups = {"w": weights, "s": state or {}}
    return safetensors.torch.save(
        {g + name: tensor for g, part in groups.items() for name, tensor in part.items()}
    )


def unpack(content: bytes) -> tuple[Weights, Weights]:
    tensors = safetensors.torch.load(content)
    weights, state = ({name[1:]: tensor for name, tensor in tensors.items() if name[0] == g} for g in "ws")
    return weights, state
