"""The engine's side of the pipe, inside the sandbox."""

from __future__ import annotations

import time
from typing import Any, SupportsFloat

import safetensors.numpy
import safetensors.torch
import torch

from potluck.allocator import keep_freed_memory
from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.errors import Code, PotluckError
from potluck.job.recipe import Recipe
from potluck.models.layout import Weights
from potluck.models.torchscript import cause_of
from potluck.sandbox.channel import Channel
from potluck.training.devices import claim
from potluck.training.engine import LocalEngine
from potluck.training.exports import About
from potluck.training.loop import Plan
from potluck.training.memory import Fit

_REPORT_SECONDS = 0.1


class Service:
    def __init__(self, channel: Channel, setup: dict[str, Any]) -> None:
        self._channel, self.device = channel, torch.device(setup["device"])
        self._engine: LocalEngine | None = None
        self._memory_limit, self._reported_at = setup["memory_limit"], 0.0
        keep_freed_memory()
        torch.set_num_threads(setup["threads"])
        claim(self.device, self._memory_limit)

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
            self._engine = LocalEngine(Recipe.parse(request["recipe"]), self.device, content)
            send("done", layout=self._engine.layout.model_dump_json())
            return
        assert self._engine
        if kind == "first_weights":
            send("done", safetensors.torch.save(self._engine.first_weights()))
            return
        weights, state, residual = unpack(content)
        claim(self.device, self._memory_limit)
        if kind == "check":
            send(
                "done",
                text=self._engine.check(weights, Blocks(request["blocks"], self._block), request["spare"]),
            )
        elif kind == "train":
            plan, data = Plan.model_validate_json(request["plan"]), Blocks(request["blocks"], self._block)
            update = self._engine.train(weights, data, plan, state, self._go_on, residual)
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


def pack(weights: Weights, state: Weights | None = None, residual: Weights | None = None) -> bytes:
    groups = {"w": weights, "s": state or {}, "r": residual or {}}
    return safetensors.torch.save(
        {g + name: tensor for g, part in groups.items() for name, tensor in part.items()}
    )


def unpack(content: bytes) -> list[Weights]:
    tensors = safetensors.torch.load(content)
    return [{name[1:]: tensor for name, tensor in tensors.items() if name[0] == group} for group in "wsr"]
