"""A model as a row of layers, and the places where it can be cut."""

from __future__ import annotations

from collections import OrderedDict
from typing import Iterable, Union

from torch import nn

from potluck.data.names import listed
from potluck.errors import PotluckError
from potluck.models.architecture import first_difference
from potluck.training.memory import is_chain
from protos.v1.split_pb2 import Layer

Cut = Union[int, str]


class Layers:
    def __init__(self, model: nn.Module) -> None:
        if not is_chain(model):
            raise PotluckError(
                f"a {type(model).__name__} cannot be cut, since its forward() may do more than call its "
                "layers in turn. Put its layers in an nn.Sequential. For cut=0, nn.Sequential(model) will do."
            )
        # children() leaves out a layer that is used twice.
        self._layers = [(name, layer) for name, layer in model._modules.items() if layer is not None]
        self.described = [Layer(name=name, form=_form(layer)) for name, layer in self._layers]

    def __len__(self) -> int:
        return len(self._layers)

    def place(self, cut: Cut, allowed: range, key: str = "cut") -> int:
        """How many layers lie before the cut, which is that number or the name of the next layer."""
        names = [name for name, _ in self._layers]
        place = names.index(cut) if cut in names else cut
        if type(place) is not int or place not in allowed:
            named = [name for name in names[allowed.start : allowed.stop] if not name.isdigit()]
            choices = f"a number from {allowed.start} to {allowed.stop - 1}" if allowed else "an earlier cut"
            fault = "names no layer" if isinstance(place, str) else "is out of range"
            raise PotluckError(
                f"{key}={cut!r} {fault}: the model has {len(self)} layers. Give {choices}"
                + (f", or the name of the layer after it: {listed(named)}." if named else ".")
            )
        before, after = (self.part(*ends).state_dict(keep_vars=True) for ends in ((0, place), (place, None)))
        for name, tensor in after.items():
            if any(tensor is other for other in before.values()):
                raise PotluckError(
                    f'"{name}" is used on both sides of {key}={cut!r}, and each machine would train its own. '
                    "Cut elsewhere, or untie it."
                )
        return place

    def part(self, start: int, end: int | None) -> nn.Sequential:
        """The model's own layers, under their own names."""
        return nn.Sequential(OrderedDict(self._layers[start:end]))

    def difference(self, theirs: Iterable[Layer]) -> str | None:
        """Only the layers that are here count, since a source need not have the later ones."""
        ours, others = (
            {
                f"layer {number}": layer.form + ("" if layer.name == str(number) else f" named {layer.name}")
                for number, layer in zip(range(len(self)), side)
            }
            for side in (self.described, theirs)
        )
        return first_difference(ours, others)


def _form(layer: nn.Module) -> str:
    """Machines compare this text, so its wording is part of the protocol."""
    shapes = "".join(
        f" {list(tensor.shape)}" for tensor in layer.state_dict().values() if hasattr(tensor, "shape")
    )
    return str(getattr(layer, "original_name", type(layer).__name__)) + shapes
