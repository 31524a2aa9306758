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

# The rounding of bfloat16, and more than any of cuDNN's algorithms has in float32.
_COARSE, _FINE = 2.0**-8, 2.0**-15
_LEEWAY, _MARGIN = 0.1, 4.0
_WIDEST_RATIO = 8.0  # of two gradients' lengths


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
    half_tolerance: float


def take_step(model: nn.Module, objective: Objective, batch: Dataset, scale: float = 1.0) -> Step:
    """With no dropout where that can be had, since each device draws other numbers."""
    model.eval()
    for module in model.modules():
        # BatchNorm's first statistics suit no data, and cuDNN's RNNs have gradients only in training.
        learning = all(parameter.requires_grad for parameter in module.parameters(recurse=False))
        if (hasattr(module, "running_mean") and learning and len(batch) > 1) or hasattr(
            module, "weight_ih_l0"
        ):
            module.train()
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    tf32, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        loss = objective.training_loss(model, batch)
        if loss.requires_grad:  # a model may turn that off outside training
            (loss * scale).backward()
        parts = [
            torch.zeros(p.numel()) if p.grad is None else p.grad.to_dense().cpu().float().flatten()
            for p in model.parameters()
            if p.requires_grad
        ]
        return Step(float(loss.detach()), torch.cat(parts).div_(scale))
    finally:
        torch.backends.cudnn.allow_tf32 = tf32
        model.zero_grad()
        for buffer, value in buffers:
            buffer.detach().copy_(value)


def expectation(model: nn.Module, objective: Objective, batch: Dataset) -> Expected:
    """It spoils the model's weights.

    A deep network can turn rounding into quite another gradient. So the tolerance comes from further steps,
    with the weights shaken by as much as rounding would.
    """
    step, tolerances = take_step(model, objective, batch), []
    for rounding in (_FINE, _COARSE):
        for parameter in model.parameters():
            if parameter.is_floating_point():
                parameter.detach().mul_(torch.empty_like(parameter).uniform_(1 - rounding, 1 + rounding))
        tolerances.append(_LEEWAY + _MARGIN * step.distance(take_step(model, objective, batch)))
    precise = all(parameter.element_size() >= 4 for parameter in model.parameters())
    return Expected(step, tolerances[0 if precise else 1], tolerances[1])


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
    if expected:
        distance, right = expected.step.distance(step), float(expected.step.gradient.norm()) + 1e-4
        in_proportion = 1 / _WIDEST_RATIO < (float(step.gradient.norm()) + 1e-4) / right < _WIDEST_RATIO
        if (
            distance > (expected.half_tolerance if objective.half else expected.tolerance)
            or not in_proportion
        ):
            return f"its result differs from the CPU's by {distance:.0%}"
    return ""
