"""Models named "python:package.module:factory"."""

from __future__ import annotations

import importlib
import inspect
from typing import Any, Mapping

from torch import nn

from potluck.errors import PotluckError, first_line


def _factory(name: str) -> Any:
    """The caller has checked that the package is allowed."""
    _, module, attribute = name.split(":")
    try:
        factory = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise PotluckError(f"cannot load {name}: {first_line(error)}. Install it on this machine.") from None
    # A module also holds whatever it imports, such as os.system, and nobody has allowed that.
    if str(getattr(factory, "__module__", "")).partition(".")[0] != module.partition(".")[0]:
        raise PotluckError(f"{name} is defined in another package. Wrap it in a function of your own.")
    return factory


def _arguments(factory: Any, args: Mapping[str, Any], shape: tuple[int, ...], classes: int) -> dict[str, Any]:
    wanted = inspect.signature(factory).parameters
    return {**{k: v for k, v in {"input_shape": shape, "classes": classes}.items() if k in wanted}, **args}


def check_factory(name: str, args: Mapping[str, Any]) -> None:
    factory = _factory(name)
    try:
        inspect.signature(factory).bind(**_arguments(factory, args, (), 0))
    except TypeError as error:
        raise PotluckError(f"{name} cannot take [model] args: {first_line(error)}.") from None


def call_factory(name: str, args: Mapping[str, Any], shape: tuple[int, ...], classes: int) -> nn.Module:
    factory = _factory(name)
    try:
        model = factory(**_arguments(factory, args, shape, classes))
    except PotluckError:
        raise
    except Exception as error:
        raise PotluckError(f"{name} failed: {first_line(error)}. Check [model] args.") from None
    if not isinstance(model, nn.Module):
        raise PotluckError(f"{name} gave a {type(model).__name__}. It must return a torch.nn.Module.")
    return model
