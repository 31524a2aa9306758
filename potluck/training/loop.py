"""One round's training on one device."""

from __future__ import annotations

import contextlib
import math
import time
from typing import Any, Callable, Iterator, List, Optional, Sequence, SupportsFloat, Tuple

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.errors import DivergedError
from potluck.job.spec import Training
from potluck.models.layout import Weights
from potluck.training.memory import Fit, checkpointed, smallest_batch
from potluck.training.objective import Objective
from potluck.training.optimizers import FeaturePower, Optimizer, learning_rate
from potluck.training.precision import gradient_scaler

# Hears the share of the work done and the mean loss so far after each step, and may end the work early.
GoOn = Callable[[float, SupportsFloat], bool]


_POOLED_BATCHES = 16
_SCALER = {"loss_scale": "scale", "clean_steps": "_growth_tracker"}  # our names for its state


class Plan(BaseModel, frozen=True):
    spec: Training
    seed: int
    # FedProx's term, mu / 2 * |w - w_start|^2 (Li et al., 2020).
    proximal_mu: float = 0.0
    # The shares of the whole job that are done before and after this round.
    progress: Tuple[float, float] = (0.0, 1.0)
    fit: Fit = Fit()
    offsets: Optional[List[float]] = None  # see `Task.offsets`
    noise_multiplier: Optional[float] = None  # DP-SGD cannot do without it


class Trained(BaseModel, frozen=True):
    steps: int
    samples: int
    completed: float
    loss: float
    fit: Fit


def train(
    model: nn.Module, objective: Objective, data: Blocks, plan: Plan, state: Weights, go_on: GoOn
) -> tuple[Trained, Weights]:
    """`state` is the optimiser's from an earlier round. What of it carries over is given back."""
    spec, (before, after) = plan.spec, plan.progress
    stepper, planned_steps = Stepper(model, objective, plan, state), steps_in_round(data, spec)
    started, steps, samples, weight, completed = time.monotonic(), 0, 0, 0.0, 0.0
    total_loss = torch.zeros((), device=objective.device)  # seldom read, so that a GPU seldom waits
    with checkpointed(model) if plan.fit.checkpointing else contextlib.nullcontext(model) as forward:
        for batch in stepper.batches(data):
            middle = completed + (0.5 / planned_steps if planned_steps else 0)
            total_loss += stepper.backward(forward, batch)
            stepper.update(before + (after - before) * middle)
            steps, samples, weight = steps + 1, samples + len(batch), weight + objective.terms(batch)
            elapsed = time.monotonic() - started
            completed = elapsed / spec.local_seconds if spec.local_seconds else steps / planned_steps
            if completed >= 1 or not go_on(completed, total_loss / weight):
                break
    if not total_loss.isfinite():
        raise DivergedError("the training loss is no longer finite")
    trained = Trained(
        steps=steps,
        samples=samples,
        completed=min(completed, 1.0),
        loss=float(total_loss) / weight,
        fit=plan.fit,
    )
    return trained, stepper.state


def steps_in_round(data: Blocks, spec: Training) -> int:
    """0 if a round is counted in seconds."""
    epoch = sum(len(_batch_sizes(size, spec)) for size in data.sizes)
    return spec.local_steps or math.ceil((spec.epochs or 0) * epoch)


class Stepper:
    def __init__(self, model: nn.Module, objective: Objective, plan: Plan, state: Weights) -> None:
        self._model, self._objective, self._plan, self._fit = model, objective, plan, plan.fit
        torch.manual_seed(plan.seed)
        # Apart from the model's own draws, so that micro-batches change neither the order nor the crops.
        self._random = torch.Generator().manual_seed(plan.seed)
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._anchors = [(p, p.detach().clone()) for p in parameters] if plan.proximal_mu else []
        self.optimizer = Optimizer(
            parameters, plan.spec, {k: t for k, t in state.items() if k not in _SCALER}, objective.head
        )
        self._parameters = parameters
        self._power = FeaturePower(model, objective.head if plan.spec.optimizer == "nlms" else ())
        self._smallest = smallest_batch(model.state_dict())
        self._scaler = gradient_scaler(objective.half, objective.device)
        if self._scaler.is_enabled():
            kept = {theirs: state[ours].item() for ours, theirs in _SCALER.items() if ours in state}
            self._scaler.load_state_dict({**self._scaler.state_dict(), **kept})
        set_training(model)

    @property
    def state(self) -> Weights:
        """The loss's scale always carries over, since each halving of it has cost a step."""
        scaler = self._scaler.state_dict()
        scale = {ours: torch.tensor(scaler[theirs]) for ours, theirs in _SCALER.items() if theirs in scaler}
        return {**(self.optimizer.state if self._plan.spec.keep_optimizer else {}), **scale}

    def batches(self, data: Blocks) -> Iterator[Dataset]:
        """Shuffled, and without end."""
        while True:
            for block in torch.randperm(len(data.sizes), generator=self._random).tolist():
                size = data.sizes[block]
                order = torch.randperm(size, generator=self._random)
                for rows in self._split(order, self._objective.inputs.lengths(data.block(block))):
                    yield data.block(block).take(rows.numpy())

    def _split(self, order: Tensor, lengths: Any) -> Sequence[Tensor]:
        """Samples of like length go together, so that little of a batch is padding."""
        sizes = _batch_sizes(len(order), self._plan.spec)
        if lengths is None:
            return list(order.split(sizes))
        pools = order.split(_POOLED_BATCHES * sizes[0])
        batches = torch.cat([pool[np.argsort(lengths[pool.numpy()], kind="stable")] for pool in pools]).split(
            sizes
        )
        return [batches[place] for place in torch.randperm(len(batches), generator=self._random).tolist()]

    def backward(self, forward: Callable[[Any], Any], batch: Dataset) -> Tensor:
        """Gives the batch's summed loss."""
        self.optimizer.zero_grad()
        wanted = self._objective.layer.chances
        chances = torch.rand(len(batch), wanted, generator=self._random) if wanted else None
        with self._power.measuring():
            return self._gradients(forward, batch, chances)

    def update(self, progress: float) -> None:
        """`progress` is the share of the whole job that is done."""
        self._scaler.unscale_(self.optimizer)
        for parameter, anchor in self._anchors:
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach() - anchor, alpha=self._plan.proximal_mu)
        if self._plan.spec.clip_grad_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._plan.spec.clip_grad_norm)
        self._scaler.step(self.optimizer, learning_rate(self._plan.spec, progress) / float(self._power))
        self._scaler.update()

    def _gradients(self, forward: Callable[[Any], Any], batch: Dataset, chances: Tensor | None) -> Tensor:
        """Adds up those of the batch's mean loss, a micro-batch at a time. Gives the summed loss."""
        objective, total = self._objective, torch.zeros((), device=self._objective.device)
        parts = min(
            math.ceil(len(batch) / (self._fit.micro_batch or len(batch))), len(batch) // self._smallest
        )
        edges = np.linspace(0, len(batch), max(1, parts) + 1).astype(int).tolist()
        for rows in map(slice, edges, edges[1:]):
            part = batch.take(rows)
            loss = objective.training_loss(
                forward, part, None if chances is None else chances[rows], self._plan.offsets
            ) * (objective.terms(part) / objective.terms(batch))
            # Computing activations again would count the batch twice in BatchNorm's statistics.
            kept = [(b, b.clone()) for b in self._model.buffers()] if self._fit.checkpointing else []
            self._scaler.scale(loss).backward()
            for buffer, value in kept:
                buffer.copy_(value)
            total += loss.detach() * objective.terms(batch)
        return total


def set_training(model: nn.Module) -> None:
    model.train()
    for module in model.modules():
        own = list(module.parameters(recurse=False))
        if own and hasattr(module, "running_mean") and not any(parameter.requires_grad for parameter in own):
            module.eval()  # a frozen BatchNorm keeps its statistics too


def _batch_sizes(samples: int, spec: Training) -> list[int]:
    """Even sizes. A last batch of a few samples would end each round on its noisiest step."""
    batches = math.ceil(samples / spec.batch_size)
    if spec.batch_size > 1:  # BatchNorm cannot train on one sample
        batches = max(1, min(batches, samples // 2))
    size, larger = divmod(samples, batches)
    return [size + 1] * larger + [size] * (batches - larger)
