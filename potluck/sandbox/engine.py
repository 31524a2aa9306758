"""An engine whose model runs in a sandboxed process. That process is handed tensors, never a file."""

from __future__ import annotations

import contextlib
import signal
import socket
import tempfile
import threading
from typing import Any

import safetensors.numpy
import safetensors.torch
import torch

from potluck.data.blocks import Blocks
from potluck.errors import Code, DivergedError, KilledError, PotluckError
from potluck.job.recipe import Recipe
from potluck.models.layout import Layout, Weights
from potluck.sandbox import kinds
from potluck.sandbox.channel import Channel
from potluck.sandbox.service import pack, unpack
from potluck.text import printable
from potluck.training.engine import Update
from potluck.training.exports import About
from potluck.training.loop import GoOn, Plan, Trained
from potluck.training.memory import Fit
from protos.v1.device_pb2 import Score

_SILENT_SECONDS = 900.0  # a model can loop for ever


class SandboxError(PotluckError):
    """This kind of sandbox does not work here."""

    code = Code.NO_SANDBOX


class SandboxedEngine:
    layout: Layout

    def __init__(self, kind: str, device: torch.device, memory_limit: int = 0) -> None:
        """Starts a sandbox, and proves both that it trains on the device and that it holds."""
        self.kind, self._process = kind, kinds.start(kind)
        self.notices: list[str] = []
        assert self._process.stdin and self._process.stdout
        self._channel = Channel(self._process.stdout, self._process.stdin)
        try:
            self._call(
                "setup", device=str(device), threads=torch.get_num_threads(), memory_limit=memory_limit
            )
            with tempfile.NamedTemporaryFile() as file, socket.create_server(("127.0.0.1", 0)) as server:
                if reached := self.reaches(file.name, server.getsockname()[1]):
                    raise RuntimeError(f"it can reach {' and '.join(reached)}")
        except (RuntimeError, OSError) as error:
            self.close()
            raise SandboxError(f"{kind}: {error}") from None

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def reaches(self, path: str, port: int) -> list[str]:
        """What the process can open, of a file and a port on loopback."""
        return list(self._call("reach", path=path, port=port)[0]["reached"])

    def open(self, recipe: Recipe, script: bytes) -> None:
        self.layout = Layout.model_validate_json(
            self._call("open", script, recipe=recipe.dump())[0]["layout"]
        )

    def first_weights(self) -> Weights:
        weights = safetensors.torch.load(self._call("first_weights")[1])
        return {name: weights[name] for name in self.layout.entries}

    def check(self, weights: Weights, data: Blocks, spare: int) -> str:
        return printable(self._call("check", pack(weights), data, spare=spare, blocks=data.sizes)[0]["text"])

    def train(
        self,
        weights: Weights,
        data: Blocks,
        plan: Plan,
        state: Weights,
        go_on: GoOn,
        residual: Weights | None = None,
    ) -> Update:
        reply, content = self._call(
            "train",
            pack(weights, state, residual),
            data,
            go_on,
            plan=plan.model_dump_json(),
            blocks=data.sizes,
        )
        return Update(Trained.model_validate_json(reply["trained"]), *unpack(content)[:2])

    def evaluate(self, weights: Weights, data: Blocks, fit: Fit) -> Score:
        _, content = self._call("evaluate", pack(weights), data, fit=fit.model_dump_json(), blocks=data.sizes)
        return Score.FromString(content)

    def export(self, weights: Weights, about: About, torchscript: bool) -> bytes:
        return self._call("export", pack(weights), about=about.dump(), torchscript=torchscript)[1]

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError), self._process:  # closes the pipes, and waits
            pass

    def _call(
        self,
        kind: str,
        content: bytes = b"",
        data: Blocks | None = None,
        go_on: GoOn | None = None,
        **fields: Any,
    ) -> tuple[dict[str, Any], bytes]:
        reply, content = self._exchange(kind, content, **fields)
        while reply["kind"] not in ("done", "error"):
            if reply["kind"] == "block" and data:
                try:
                    block = data.block(reply["number"])
                except Exception:
                    self._exchange("block")  # an empty one ends the request in there too
                    raise
                reply, content = self._exchange("block", safetensors.numpy.save({"x": block.x, "y": block.y}))
            else:
                wanted = go_on and go_on(float(reply["completed"]), float(reply["loss"]))
                reply, content = self._exchange("step", go_on=wanted)
        if reply["kind"] == "error":
            text, code = printable(str(reply["text"])), Code(reply["code"])
            if code == Code.UNEXPECTED:
                raise RuntimeError(text)
            raise DivergedError(text) if code == Code.DIVERGED else PotluckError(text, code)
        return reply, content

    def _exchange(self, kind: str, content: bytes = b"", **fields: Any) -> tuple[dict[str, Any], bytes]:
        watchdog = threading.Timer(_SILENT_SECONDS, self._process.terminate)
        watchdog.daemon = True
        watchdog.start()
        try:
            with contextlib.suppress(BrokenPipeError):  # it may have said why before it ended
                self._channel.send(kind, content, **fields)
            return self._channel.receive()
        except EOFError:
            code = self._process.wait()
            if code in (-signal.SIGKILL, 128 + signal.SIGKILL):
                raise KilledError(f"the sandbox {KilledError.CAUSE}") from None
            silent = code == -signal.SIGTERM
            raise RuntimeError(
                "the model never answered" if silent else f"the sandbox ended with code {code}"
            ) from None
        finally:
            watchdog.cancel()
