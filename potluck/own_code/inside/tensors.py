"""A script's modules as named tensors, and what becomes of each."""

from __future__ import annotations

import fnmatch
from typing import Any, Iterator, Mapping, Sequence, Union

import torch
from torch import Tensor, nn

from potluck.errors import Code, PotluckError
from potluck.tensor_bytes import bytes_of

Modules = Union[nn.Module, Mapping[str, nn.Module]]
Local = Sequence[Union[str, type]]
_SAMPLED, _HUGE = 8, 1e15
_WHOLE = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class Tensors:
    """Roles are fixed at the start, so a script may switch gradients off and on, as a GAN's does."""

    def __init__(self, model: Modules, local: Local) -> None:
        modules = model if isinstance(model, Mapping) else {"": model}
        if not modules or not all(isinstance(module, nn.Module) for module in modules.values()):
            raise PotluckError("potluck.rounds takes an nn.Module, or a dictionary of them by name.")
        self._modules = {f"{name}." if name else "": _bare(module) for name, module in modules.items()}
        self.live, self._aliases = self._current()
        kept = self._named([local] if isinstance(local, (str, type)) else local)
        self.roles = {name: "local" if name in kept else _role(tensor) for name, tensor in self.live.items()}
        if "parameter" not in self.roles.values():
            raise PotluckError("the model has no parameter to share. Check requires_grad, and `local`.")
        self._forms, self._frozen = _forms(self.live), self._frozen_samples()

    def outline(self) -> dict[str, Any]:
        """As `Outline` in potluck/job/code.py."""
        return {
            "tensors": {
                name: {
                    "shape": list(tensor.shape),
                    "dtype": str(tensor.dtype).split(".")[1],
                    "role": self.roles[name],
                    "unbounded": self.roles[name] == "buffer"
                    and not bool((tensor.float().abs() < _HUGE).all()),
                }
                for name, tensor in self.live.items()
                if self.roles[name] != "frozen"
            },
            "aliases": {alias: name for alias, name in self._aliases.items() if self.roles[name] != "frozen"},
            "frozen": self._frozen,
        }

    def check(self) -> None:
        """That it is still the model that it was."""
        self.live = self._current()[0]
        if (forms := _forms(self.live)) != self._forms:
            name = next(name for name in {**self._forms, **forms} if forms.get(name) != self._forms.get(name))
            raise PotluckError(
                f'"{name}" has come, gone or changed its shape or type since potluck.rounds began. '
                "Finish building the model before that call.",
                Code.SCRIPT_CHANGED_MODEL,
            )
        for name, samples in self._frozen_samples().items():
            if samples != self._frozen[name]:
                raise PotluckError(
                    f'"{name}" was frozen when potluck.rounds began, so it is not shared, '
                    "and it has changed. Unfreeze it before that call, or name it in `local`.",
                    Code.SCRIPT_CHANGED_FROZEN,
                )

    def parameters(self) -> list[Tensor]:
        return [self.live[name] for name, role in self.roles.items() if role == "parameter"]

    def samples(self) -> list[list[float]]:
        """Enough of the shared parameters to tell that a step has been taken."""
        return [*map(_samples, self.parameters())]

    def outgoing(self) -> Iterator[memoryview]:
        for name in (name for name, role in self.roles.items() if role != "frozen"):
            yield bytes_of(self.live[name].detach().to("cpu", self._wire_type(name)).contiguous())

    def incoming(self, names: Sequence[str]) -> Iterator[memoryview]:
        """Buffers to fill, one at a time. Each is loaded in place, so that optimisers stay valid."""
        for name in names:
            buffer = torch.empty(self.live[name].shape, dtype=self._wire_type(name), device="cpu")
            yield bytes_of(buffer)
            with torch.no_grad():
                self.live[name].copy_(buffer)

    def _wire_type(self, name: str) -> torch.dtype:
        return wire_type(self.live[name].dtype, self.roles[name])

    def _current(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        """Tied tensors appear once. Their other names are aliases."""
        tensors, aliases = {}, {}
        first: dict[int, str] = {}
        for prefix, module in self._modules.items():
            for key, tensor in module.state_dict(keep_vars=True).items():
                if not torch.is_tensor(tensor):  # a module's extra state may be anything
                    continue
                if nn.parameter.is_lazy(tensor):
                    raise PotluckError(
                        f'"{prefix}{key}" has no shape yet. Run one batch through the model first.'
                    )
                if not (tensor.is_floating_point() or tensor.dtype in _WHOLE):
                    raise PotluckError(
                        f'"{prefix}{key}" is of the type {tensor.dtype}, which cannot be shared.'
                    )
                if (name := first.setdefault(id(tensor), prefix + key)) == prefix + key:
                    tensors[name] = tensor
                else:
                    aliases[prefix + key] = name
        return tensors, aliases

    def _named(self, local: Local) -> set[str]:
        layers = {
            p + name: one for p, module in self._modules.items() for name, one in module.named_modules()
        }
        kept: set[str] = set()
        for wish in local:
            patterns = (
                [wish] if isinstance(wish, str) else [n for n, one in layers.items() if isinstance(one, wish)]
            )
            found = {
                self._aliases.get(name, name)
                for name in (*self.live, *self._aliases)
                for pattern in patterns
                if fnmatch.fnmatchcase(name, pattern) or name.startswith(f"{pattern.rstrip('.')}.")
            }
            if not found:
                tops = list(dict.fromkeys(name.partition(".")[0] for name in self.live))
                raise PotluckError(
                    f"local: {wish!r} matches no tensor. The model has {', '.join(tops[:12])}."
                )
            kept |= found
        return kept

    def _frozen_samples(self) -> dict[str, list[float]]:
        return {name: _samples(self.live[name]) for name, role in self.roles.items() if role == "frozen"}


def wire_type(dtype: torch.dtype, role: str) -> torch.dtype:
    """Floats travel as float32, so that small steps add up. A float64 that is no parameter stays so."""
    wide = dtype == torch.float64 and role != "parameter"
    return torch.float32 if dtype.is_floating_point and not wide else dtype


def _bare(module: nn.Module) -> nn.Module:
    """A script may wrap its model on some devices only, and the names must be the same on all."""
    if isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        return _bare(module.module)
    return _bare(inner) if isinstance(inner := module._modules.get("_orig_mod"), nn.Module) else module


def _role(tensor: Tensor) -> str:
    return "parameter" if tensor.requires_grad else "frozen" if isinstance(tensor, nn.Parameter) else "buffer"


def _forms(tensors: Mapping[str, Tensor]) -> dict[str, object]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}


def _samples(tensor: Tensor) -> list[float]:
    values = tensor.detach().reshape(-1)
    return values[:: max(1, len(values) // _SAMPLED) | 1][:_SAMPLED].float().nan_to_num().tolist()
