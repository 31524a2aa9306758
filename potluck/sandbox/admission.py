"""Decides whether a job's model may run on this machine, and where."""

from __future__ import annotations

from pathlib import Path

import torch

from potluck.job.recipe import Recipe
from potluck.models.sources import ModelSource
from potluck.models.vetting import check_script
from potluck.sandbox import kinds
from potluck.sandbox.engine import SandboxedEngine, SandboxError
from potluck.training.engine import Engine, LocalEngine
from protos.v1.worker_pb2 import Model


class Engines:
    """One at a time. A sandbox takes seconds to start, so it stays from one scripted model to the next."""

    def __init__(self, device: torch.device, memory_limit: int = 0) -> None:
        self.device, self.memory_limit = device, memory_limit
        self._sandbox: SandboxedEngine | None = None

    def open(self, model: Model) -> Engine:
        recipe = Recipe.parse(model.recipe)
        (source := ModelSource(recipe.model)).check_allowed(model.trust.code, "It needs --allow-code {}.")
        if not source.is_script:
            self.release()
            return LocalEngine(recipe, self.device)
        script = Path(model.script).read_bytes()
        check_script(script)
        try:
            sandbox = self.sandbox()
        except SandboxError:
            if model.trust.unsandboxed_models:
                return LocalEngine(recipe, self.device, script)
            raise
        sandbox.open(recipe, script)
        return sandbox

    def sandbox(self) -> SandboxedEngine:
        """The strongest in which the device works."""
        if self._sandbox and self._sandbox.running:
            return self._sandbox
        self.release()
        troubles = []
        for kind in kinds.available():
            try:
                self._sandbox = SandboxedEngine(kind, self.device, self.memory_limit)
                return self._sandbox
            except SandboxError as error:
                troubles.append(str(error))
        raise SandboxError(
            f"no sandbox for TorchScript works here ({'; '.join(troubles) or 'none was found'}). Install "
            "bubblewrap, or give --allow-unsandboxed-models if you trust the model."
        )

    def release(self) -> None:
        if self._sandbox:
            self._sandbox.close()
            self._sandbox = None
