"""All that touches TorchScript. It is deprecated, but no other format trains across torch versions."""

from __future__ import annotations

import contextlib
import inspect
import io
import warnings
from typing import Any, Iterator, Sequence

import torch
from torch import nn

from potluck.errors import Code, PotluckError, first_line

_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _cause(error: Exception) -> str:
    return first_line(error).rstrip(":. ")[:300]


def load_script(content: bytes, device: torch.device | str = "cpu") -> nn.Module:
    """This is code from here on. Check it first, with `check_script`.

    Its constants go to the device too, which moving the module afterwards would miss.
    """
    try:
        with _quietly():
            model: nn.Module = torch.jit.load(io.BytesIO(content), map_location=device)
    except (RuntimeError, ValueError, IndexError) as error:
        raise PotluckError(
            f"torch {torch.__version__} cannot load the TorchScript file ({_cause(error)}). "
            "Save it again, with a torch no newer than that.",
            Code.UNLOADABLE_MODEL,
        ) from None
    point_at(model, torch.device(device))
    return model


def dump_script(
    model: nn.Module, extra_files: dict[str, str] | None = None, methods: Sequence[str] = ()
) -> bytes:
    """Of `methods`, those that the model has are compiled too."""
    file = io.BytesIO()
    try:
        with _quietly():
            for name in methods:
                if inspect.isfunction(method := getattr(type(model), name, None)):
                    torch.jit.export(method)
            torch.jit.save(torch.jit.script(model), file, _extra_files=extra_files or {})
    except Exception as error:  # the compiler raises many kinds
        raise PotluckError(f"this model cannot be turned into TorchScript ({_cause(error)}).") from None
    return file.getvalue()


def trace(model: nn.Module, example: tuple[torch.Tensor, ...]) -> nn.Module:
    with _quietly():
        traced: nn.Module = torch.jit.trace(model, example, check_trace=False)
    return traced


def point_at(model: nn.Module, device: torch.device) -> None:
    """Undoes what a trace fixes, which would keep it from training on another device."""
    for module in filter(is_scripted, model.modules()):
        compiled: Any = module._c
        for graph in (compiled._get_method(name).graph for name in compiled._method_names()):
            for constant in graph.findAllNodes("prim::Constant"):
                if constant.output().type().kind() == "DeviceObjType":  # as for an LSTM's first state
                    for use in constant.output().uses():
                        if not _gives_lengths(use.user):
                            _set_input(graph, use.user, use.offset, device)
            for kind in _RECURRENT if device.type == "cuda" else ():
                for node in graph.findAllNodes(f"aten::{kind}"):
                    # cuDNN has gradients only in training mode, which with no dropout gives the same values.
                    arguments = torch._C.parse_schema(node.schema()).arguments
                    place = [argument.name for argument in arguments].index("train")
                    if node.inputsAt(place).toIValue() is False:
                        _set_input(graph, node, place - 1, 0.0)
                        _set_input(graph, node, place, True)


def _gives_lengths(node: Any) -> bool:
    """Those of a packed sequence must stay on the CPU. A scripted model hands them to a function."""
    places = {"aten::_pack_padded_sequence": 1, "prim::CallFunction": 2}
    return node.kind() == "aten::to" and any(
        places.get(use.user.kind()) == use.offset or _gives_lengths(use.user) for use in node.output().uses()
    )


def _set_input(graph: Any, node: Any, place: int, value: object) -> None:
    constant = graph.insertConstant(value)
    constant.node().moveBefore(node)
    node.replaceInput(place, constant)


def is_scripted(model: nn.Module) -> bool:
    return isinstance(model, torch.jit.ScriptModule)


def cause_of(error: BaseException) -> str:
    """A scripted model's error starts with a traceback, and ends with the cause."""
    lines = str(error).strip().splitlines()
    return lines[-1].split("Error: ", 1)[-1] if lines and "TorchScript" in lines[0] else first_line(error)
