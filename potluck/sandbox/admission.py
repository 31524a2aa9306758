"""Decides whether a job's model may run on this machine, and where."""

from __future__ import annotations

import torch

from potluck.errors import PotluckError
from potluck.job.model_names import check_allowed
from potluck.job.recipe import Recipe
from potluck.models.vetting import check_script
from potluck.sandbox import kinds
from potluck.sandbox.engine import SandboxedEngine, SandboxError
from potluck.training.engine import Engine, LocalEngine
from protos.v1.worker_pb2 import Trust


def open_engine(
    recipe: Recipe, script: bytes, trust: Trust, device: torch.device, memory_share: float = 0.0
) -> Engine:
    if recipe.model.kind == "python":
        check_allowed(str(recipe.model), trust.code, "It runs only where --allow-code {} is given.")
    if recipe.model.kind != "torchscript":
        return LocalEngine(recipe, device)
    check_script(script)
    try:
        engine = strongest_sandbox(device, memory_share)
    except SandboxError:
        if trust.unsandboxed_models:
            return LocalEngine(recipe, device, script)
        raise
    try:
        engine.open(recipe, script)
    except (PotluckError, RuntimeError):
        engine.close()
        raise
    return engine


def strongest_sandbox(device: torch.device, memory_share: float = 0.0) -> SandboxedEngine:
    troubles = []
    for kind in kinds.available():
        try:
            return SandboxedEngine(kind, device, memory_share)
        except SandboxError as error:
            troubles.append(str(error))
    raise SandboxError(
        f"no sandbox for TorchScript works here ({'; '.join(troubles) or 'none was found'}). Install bubblewrap, "
        "or give --allow-unsandboxed-models if you trust the job's owner."
    )
