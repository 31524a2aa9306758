"""A round's optimiser and its learning rate."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Iterator, Sequence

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
        self._adam = spec.optimizer in ("adam", "adamw")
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
                in_proportion = in_head and self._spec.logit_adjustment and self._adam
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

        if self._adam:
            moments = kept("exp_avg"), kept("exp_avg_sq")
            steps = kept("step", like=_SCALAR)
            common.update(amsgrad=False, beta1=0.9, beta2=0.999, eps=1e-8, fused=self._fused or None)
            (adamw if self._spec.optimizer == "adamw" else adam)(*tensors, *moments, [], steps, **common)
            return
        velocities = [self._state.get(f"{number}.momentum_buffer") for number in used]
        sparse = any(gradient.is_sparse for gradient in tensors[1])
        sgd(*tensors, velocities, sparse, momentum=self._spec.momentum, dampening=0, nesterov=False, **common)
        self._state.update({f"{n}.momentum_buffer": v for n, v in zip(used, velocities) if v is not None})


class FeaturePower:
    """The mean squared length of what a model's last layer takes in, by which NLMS divides the rate.

    It is 30 for one pretrained model and 3,000 for the next, so no plain rate suits both.
    """

    def __init__(self, model: nn.Module, head: Sequence[nn.Parameter]) -> None:
        weights = {id(parameter) for parameter in head if parameter.dim() > 1}
        self._layers = [layer for layer in model.modules() if id(getattr(layer, "weight", None)) in weights]
        self._sum: Tensor | float = 0.0
        self._count = 0

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_pre_hook(self._add))
            yield

    def _add(self, layer: Any, inputs: tuple[Tensor, ...]) -> None:
        self._sum += inputs[0].detach().float().square().mean() * layer.weight[0].numel()
        self._count += 1

    def __float__(self) -> float:
        return 1 + float(self._sum) / max(1, self._count)  # the bias's input is 1


def learning_rate(spec: Training, progress: float) -> float:
    """`progress` is the share of the whole job that is done."""
    warmup = spec.warmup or 0.0
    if progress < warmup:
        return spec.lr * progress / warmup
    past = min(1.0, (progress - warmup) / (1 - warmup))
    factors = {"cosine": (1 + math.cos(math.pi * past)) / 2, "linear": 1 - past}
    return spec.lr * factors.get(spec.schedule or "", 1.0)
