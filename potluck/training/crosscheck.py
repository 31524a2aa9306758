"""Compares a step's gradients on an accelerator with the same step's on the CPU."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from potluck.data.dataset import Dataset
from potluck.models.torchscript import cause_of
from potluck.training.memory import is_out_of_memory
from potluck.training.objective import Objective
from potluck.training.precision import FIRST_SCALE

_ROUNDING = 2.0**-8  # of bfloat16, the coarsest type that a GPU computes in
_LEEWAY, _MARGIN = 0.1, 4.0


class Step(NamedTuple):
    loss: float
    gradient: Tensor

    @property
    def finite(self) -> bool:
        return math.isfinite(self.loss) and bool(self.gradient.isfinite().all())

    def distance(self, other: Step) -> float:
        """The larger of the loss's and the gradient's, each as a share of this step's."""
        losses = abs(other.loss - self.loss) / max(abs(self.loss), 0.1)
        return max(losses, float((other.gradient - self.gradient).norm() / (self.gradient.norm() + 1e-4)))


class Expected(NamedTuple):
    step: Step
    tolerance: float


def take_step(model: nn.Module, objective: Objective, batch: Dataset, scale: float = 1.0) -> Step:
    """With no dropout where that can be had, since each device draws other numbers."""
    model.eval()
    for module in model.modules():
        # BatchNorm's first statistics suit no data, and cuDNN's RNNs have gradients only in training.
        if hasattr(module, "running_mean") or hasattr(module, "weight_ih_l0"):
            module.train()
    try:
        loss = objective.training_loss(model, batch)
        (loss * scale).backward()
        parts = [
            torch.zeros(p.numel()) if p.grad is None else p.grad.to_dense().cpu().float().flatten()
            for p in model.parameters()
            if p.requires_grad
        ]
        return Step(float(loss.detach()), torch.cat(parts).div_(scale))
    finally:
        model.zero_grad()


def expectation(model: nn.Module, objective: Objective, batch: Dataset) -> Expected:
    """It spoils the model's weights.

    A deep network can turn rounding into quite another gradient. So the tolerance comes from a second step,
    with the weights shaken by as much as rounding would.
    """
    step = take_step(model, objective, batch)
    for parameter in model.parameters():
        if parameter.is_floating_point():
            parameter.detach().mul_(torch.empty_like(parameter).uniform_(1 - _ROUNDING, 1 + _ROUNDING))
    return Expected(step, _LEEWAY + _MARGIN * step.distance(take_step(model, objective, batch)))


def fault_of(model: nn.Module, objective: Objective, batch: Dataset, expected: Expected | None) -> str:
    """Empty if none shows. Running out of memory is none, since training has ways round that."""
    try:
        step = take_step(model, objective, batch, FIRST_SCALE if objective.half == torch.float16 else 1.0)
        if objective.half == torch.float16 and not step.finite:  # the scaler would come down too
            step = take_step(model, objective, batch)
    except Exception as error:  # an owner's model may raise anything
        return "" if is_out_of_memory(error) else cause_of(error)[:300].rstrip(".")
    if not step.finite:
        return "it gives numbers that are not finite"
    if expected and (distance := expected.step.distance(step)) > expected.tolerance:
        return f"its result differs from the CPU's by {distance:.0%}"
    return ""
