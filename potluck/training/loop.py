"""One round's work on one device."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Callable, Iterator

import torch
from torch import Tensor, nn

from potluck.errors import DivergedError
from potluck.job.spec import TrainSpec
from potluck.training.batches import Batches


@dataclass(frozen=True)
class Trained:
    steps: int
    samples: int
    completed: float
    loss: float


def train(
    model: nn.Module,
    data: Batches,
    spec: TrainSpec,
    seed: int,
    proximal_mu: float = 0.0,
    go_on: Callable[[float], bool] = lambda completed: True,
) -> Trained:
    """`go_on` hears the share of the work done after each step, and may end it early.

    `proximal_mu` adds FedProx's term, mu / 2 * |w - w_start|^2 (Li et al., 2020).
    """
    torch.manual_seed(seed)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    anchors = [parameter.detach().clone() for parameter in parameters] if proximal_mu else []
    optimizer = _optimizer(parameters, spec)
    planned_steps = spec.local_steps or math.ceil((spec.epochs or 0) * len(_batch_sizes(len(data), spec)))
    model.train()
    started, steps, samples, completed = time.monotonic(), 0, 0, 0.0
    total_loss = torch.zeros((), device=parameters[0].device)  # read once, so that a GPU never waits
    for rows in _shuffled(len(data), spec):
        x, y = data.take(rows)
        loss = nn.functional.cross_entropy(model(x.to(parameters[0].dtype)), y)
        optimizer.zero_grad()
        loss.backward()
        for parameter, anchor in zip(parameters, anchors):
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach() - anchor, alpha=proximal_mu)
        optimizer.step()
        total_loss.add_(loss.detach(), alpha=len(rows))
        steps, samples = steps + 1, samples + len(rows)
        completed = (
            (time.monotonic() - started) / spec.local_seconds if spec.local_seconds else steps / planned_steps
        )
        if completed >= 1 or not go_on(completed):
            break
    if not total_loss.isfinite():
        raise DivergedError("the training loss is no longer finite")
    return Trained(steps, samples, min(completed, 1.0), float(total_loss) / samples)


def _optimizer(parameters: list[nn.Parameter], spec: TrainSpec) -> torch.optim.Optimizer:
    if spec.optimizer == "adamw":
        return torch.optim.AdamW(parameters, lr=spec.learning_rate, weight_decay=spec.weight_decay)
    return torch.optim.SGD(parameters, spec.learning_rate, spec.momentum, weight_decay=spec.weight_decay)


def _batch_sizes(samples: int, spec: TrainSpec) -> list[int]:
    """Even sizes. A last batch of a few samples would end each round on its noisiest step."""
    batches = math.ceil(samples / spec.batch_size)
    if spec.batch_size > 1:  # BatchNorm cannot train on one sample
        batches = max(1, min(batches, samples // 2))
    size, larger = divmod(samples, batches)
    return [size + 1] * larger + [size] * (batches - larger)


def _shuffled(samples: int, spec: TrainSpec) -> Iterator[Tensor]:
    while True:
        yield from torch.randperm(samples).split(_batch_sizes(samples, spec))
