"""A round's optimiser, its learning rate and its precision."""

from __future__ import annotations

import math
from typing import Any, Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from potluck.job.spec import Training
from potluck.models.layout import Weights

_SCALAR = torch.zeros(())


class Optimizer:
    """torch's SGD, Adam and AdamW, through their functions.

    Its classes would import torch's compiler, which adds seconds to every worker's start.
    """

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        spec: Training,
        state: Weights,
        head: Sequence[nn.Parameter] = (),
    ) -> None:
        self._parameters, self._spec, self._head = (
            parameters,
            spec,
            set(map(id, head if spec.head_lr else ())),
        )
        # One pass over a large model's memory in place of seven. torch has it for CPUs from 2.4.
        self._fused = (
            sum(parameter.numel() for parameter in parameters) > 1_000_000
            and all(p.device.type == "cpu" and p.is_contiguous() for p in parameters)
            and torch.__version__ >= (2, 4)  # type: ignore[operator]
        )
        self.param_groups = [{"params": parameters}]  # for the gradient scaler
        self._state = {
            key: tensor.to("cpu" if key.endswith(".step") else parameters[0].device, copy=True)
            for key, tensor in state.items()
        }

    @property
    def state(self) -> Weights:
        return {key: tensor.cpu().contiguous() for key, tensor in self._state.items()}

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, lr: float) -> None:
        for in_head, rate in ((False, lr), (True, lr * (self._spec.head_lr or 0) / self._spec.lr)):
            numbered = enumerate(self._parameters)
            if used := {n: p for n, p in numbered if p.grad is not None and (id(p) in self._head) == in_head}:
                in_proportion = in_head and self._spec.logit_adjustment and self._spec.optimizer != "sgd"
                (self._step_in_proportion if in_proportion else self._step)(used, rate)

    def _step_in_proportion(self, used: dict[int, nn.Parameter], lr: float) -> None:
        """Adam with one second moment for a whole tensor.

        With one for each value, a device would move the classes that it lacks as fast as those that it has.
        """
        for number, parameter in used.items():
            assert parameter.grad is not None
            like = {"exp_avg": parameter, "mean_square": parameter.new_zeros(()), "step": _SCALAR}
            mean, square, steps = (
                self._state.setdefault(f"{number}.{k}", torch.zeros_like(t)) for k, t in like.items()
            )
            mean.lerp_(parameter.grad, 0.1)
            square.lerp_(parameter.grad.square().mean(), 0.001)
            taken = float(steps.add_(1))
            size = (square / (1 - 0.999**taken)).sqrt() + 1e-8
            parameter.mul_(1 - lr * self._spec.weight_decay).sub_(mean / size, alpha=lr / (1 - 0.9**taken))

    def _step(self, used: dict[int, nn.Parameter], lr: float) -> None:
        tensors: tuple[Any, Any] = list(used.values()), [parameter.grad for parameter in used.values()]
        common: dict[str, Any] = {"lr": lr, "weight_decay": self._spec.weight_decay, "maximize": False}

        def kept(name: str, like: Tensor | None = None) -> Any:
            for number, parameter in used.items():
                if f"{number}.{name}" not in self._state:
                    self._state[f"{number}.{name}"] = torch.zeros_like(parameter if like is None else like)
            return [self._state[f"{number}.{name}"] for number in used]

        if self._spec.optimizer != "sgd":
            moments = kept("exp_avg"), kept("exp_avg_sq")
            steps = kept("step", like=_SCALAR)
            common.update(amsgrad=False, beta1=0.9, beta2=0.999, eps=1e-8, fused=self._fused or None)
            (adamw if self._spec.optimizer == "adamw" else adam)(*tensors, *moments, [], steps, **common)
            return
        velocities = [self._state.get(f"{number}.momentum_buffer") for number in used]
        sparse = any(gradient.is_sparse for gradient in tensors[1])
        sgd(*tensors, velocities, sparse, momentum=self._spec.momentum, dampening=0, nesterov=False, **common)
        self._state.update({f"{n}.momentum_buffer": v for n, v in zip(used, velocities) if v is not None})


def learning_rate(spec: Training, progress: float) -> float:
    """`progress` is the share of the whole job that is done."""
    warmup = spec.warmup or 0.0
    if progress < warmup:
        return spec.lr * progress / warmup
    past = min(1.0, (progress - warmup) / (1 - warmup))
    factors = {"cosine": (1 + math.cos(math.pi * past)) / 2, "linear": 1 - past}
    return spec.lr * factors.get(spec.schedule or "", 1.0)


def half_precision(spec: Training, device: torch.device, scripted: bool) -> torch.dtype | None:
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
