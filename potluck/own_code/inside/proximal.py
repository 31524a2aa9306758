"""FedProx's term, mu / 2 * |w - w_start|^2, added to the gradients of whatever optimisers a script has."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from potluck.errors import Code, PotluckError


class Proximal:
    def __init__(self, parameters: Sequence[Tensor], mu: float) -> None:
        self._anchors = {id(parameter): parameter.detach().clone() for parameter in parameters}
        self._mu, self._stepped = mu, False
        self._hook = register_optimizer_step_pre_hook(self._before_step)

    def end(self) -> None:
        self._hook.remove()

    def require_step(self) -> None:
        if not self._stepped:
            raise PotluckError(
                "FedProx works through a torch optimiser's step(), and none was taken. Use one, or FedAvg.",
                Code.SCRIPT_NO_OPTIMIZER,
            )

    def _before_step(self, optimizer: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """With a closure, as Lightning gives, the gradients are made within the step."""
        self._stepped = True
        closure: Callable[[], Any] | None = named.get("closure", arguments[1] if arguments[1:] else None)
        if closure is None:
            return self._pull(optimizer)

        def pulled() -> Any:
            loss = closure()
            self._pull(optimizer)
            return loss

        return arguments[:1], {**named, "closure": pulled}

    @torch.no_grad()
    def _pull(self, optimizer: Any) -> None:
        scale = getattr(optimizer, "grad_scale", None)  # a fused optimiser unscales within its step
        for parameter in (one for group in optimizer.param_groups for one in group["params"]):
            if parameter.grad is not None and id(parameter) in self._anchors:
                pull = (parameter - self._anchors[id(parameter)].to(parameter.device)) * self._mu
                parameter.grad = pull.mul_(1 if scale is None else scale).add_(parameter.grad)
