"""A round's optimiser, its learning rate and its precision."""

from __future__ import annotations

import math
from typing import Any, Sequence

import torch
from torch import nn

from potluck.job.spec import TrainSpec
from potluck.models.layout import Weights


def build_optimizer(
    parameters: Sequence[nn.Parameter], spec: TrainSpec, state: Weights
) -> torch.optim.Optimizer:
    optimizer: torch.optim.Optimizer
    if spec.optimizer == "adamw":
        optimizer = torch.optim.AdamW(parameters, lr=spec.learning_rate, weight_decay=spec.weight_decay)
    else:
        optimizer = torch.optim.SGD(
            parameters, spec.learning_rate, spec.momentum, weight_decay=spec.weight_decay
        )
    if state:
        nested: dict[int, Weights] = {}
        for key, tensor in state.items():
            number, _, name = key.partition(".")
            nested.setdefault(int(number), {})[name] = tensor.clone()
        optimizer.load_state_dict({**optimizer.state_dict(), "state": nested})
    return optimizer


def optimizer_state(optimizer: torch.optim.Optimizer) -> Weights:
    return {
        f"{number}.{name}": tensor.cpu().contiguous()
        for number, state in optimizer.state_dict()["state"].items()
        for name, tensor in state.items()
        if tensor is not None
    }


def learning_rate(spec: TrainSpec, progress: float) -> float:
    """`progress` is the share of the whole job that is done."""
    warmup = spec.warmup or 0.0
    if progress < warmup:
        return spec.learning_rate * progress / warmup
    past = min(1.0, (progress - warmup) / (1 - warmup))
    factors = {"cosine": (1 + math.cos(math.pi * past)) / 2, "linear": 1 - past}
    return spec.learning_rate * factors.get(spec.schedule or "", 1.0)


def half_precision(spec: TrainSpec, device: torch.device, scripted: bool) -> torch.dtype | None:
    """The type that a forward pass may compute in."""
    if spec.precision == "float32" or device.type == "mps":
        return None
    generation = torch.cuda.get_device_capability(device)[0] if device.type == "cuda" else None
    # Earlier GPUs have no tensor cores, and autocast does not cover all of TorchScript.
    if spec.precision != "mixed" and (generation is None or generation < 7 or scripted):
        return None
    return torch.bfloat16 if generation is None or generation >= 8 else torch.float16


def gradient_scaler(half: torch.dtype | None) -> Any:
    """Small gradients vanish in float16 unless the loss is scaled up. Otherwise this does nothing."""
    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler  # moved in torch 2.3
    return scaler(init_scale=1024.0, enabled=half == torch.float16)
