"""The built-in models. They hold standard torch modules only, so exports load without Potluck."""

from __future__ import annotations

import inspect
import math
from typing import Any, Callable, Mapping, Sequence, Tuple

from torch import nn

from potluck.errors import PotluckError
from potluck.models.resnet import ResNet
from potluck.text import suggest

Shape = Tuple[int, ...]
_MOST_LAYERS, _WIDEST = 1000, 100_000_000


def mlp(shape: Shape, classes: int, *, hidden: Sequence[int] = (128,), bottleneck: int = 0) -> nn.Module:
    """A bottleneck comes after the first half of the hidden layers. It has no ReLU, whose units could die."""
    layers: list[nn.Module] = [nn.Flatten()]
    inputs = math.prod(shape)
    for place, outputs in enumerate(_widths("hidden", hidden), start=1):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
        inputs = outputs
        if bottleneck and place == math.ceil(len(hidden) / 2):
            layers.append(nn.Linear(inputs, inputs := _widths("bottleneck", [bottleneck])[0]))
    return nn.Sequential(*layers, nn.Linear(inputs, classes))


def _pooled() -> list[nn.Module]:
    """Either order gives the same values. In this one, ReLU sees a quarter of them."""
    return [nn.MaxPool2d(2), nn.ReLU()]


def lenet(shape: Shape, classes: int) -> nn.Module:
    channels, *sides = _image(shape, smallest=16)
    area = math.prod(((side - 4) // 2 - 4) // 2 for side in sides)
    return nn.Sequential(
        *(nn.Conv2d(channels, 6, 5), *_pooled()),
        *(nn.Conv2d(6, 16, 5), *_pooled()),
        *(nn.Flatten(), nn.Linear(16 * area, 120), nn.ReLU()),
        *(nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, classes)),
    )


def cnn(shape: Shape, classes: int, *, channels: Sequence[int] = (32, 64)) -> nn.Module:
    widths = _widths("channels", channels)
    inputs, *sides = _image(shape, smallest=2 ** len(widths))
    layers: list[nn.Module] = []
    for outputs in widths:
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)]
        layers += _pooled()
        inputs, sides = outputs, [side // 2 for side in sides]
    if max(sides) > 8:  # keeps the first dense layer small on large images
        sides = [min(side, 8) for side in sides]
        layers.append(nn.AdaptiveAvgPool2d((sides[0], sides[1])))
    features = inputs * math.prod(sides)
    # Normalising the wide dense layer too keeps the default learning rate stable.
    head = nn.Linear(features, 128, bias=False), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, classes)
    return nn.Sequential(*layers, nn.Flatten(), *head)


def resnet18(shape: Shape, classes: int) -> nn.Module:
    return ResNet(_image(shape, smallest=1)[0], classes)


# On a CPU, by half as much again. ResNet is not: it has large kernels to reorder at every step.
FASTER_CHANNELS_LAST = ("lenet", "cnn")
_BUILDERS: dict[str, Callable[..., nn.Module]] = {b.__name__: b for b in (mlp, lenet, cnn, resnet18)}


def build_model(name: str, args: Mapping[str, Any], shape: Shape, classes: int) -> nn.Module:
    builder = _BUILDERS[name]
    known = inspect.getfullargspec(builder).kwonlyargs
    for key in args:
        if key not in known:
            raise PotluckError(f'[model] args: {name} has no argument "{key}". {suggest(key, known)}')
    return builder(shape, classes, **args)


def _widths(key: str, value: object) -> list[int]:
    if not isinstance(value, (list, tuple)) or not all(type(width) is int and width > 0 for width in value):
        raise PotluckError(f"[model] args: {key} must be a list of whole numbers above 0, such as [64, 64].")
    if len(value) > _MOST_LAYERS or max(value, default=0) > _WIDEST:
        raise PotluckError(
            f"[model] args: {key} takes at most {_MOST_LAYERS:,} layers, each up to {_WIDEST:,}."
        )
    return list(value)


def _image(shape: Shape, smallest: int) -> Shape:
    if len(shape) != 3 or min(shape[1:]) < smallest:
        raise PotluckError(
            f"the data does not fit the model: it needs images of at least {smallest}x{smallest}, and a "
            f'sample has shape {list(shape)}. Reshape x to (N, height, width), or use the model "mlp".'
        )
    return shape
