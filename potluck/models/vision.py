"""Models named "torchvision:NAME"."""

from __future__ import annotations

import re
from typing import Any, Mapping

from torch import nn

from potluck.errors import PotluckError, first_line
from potluck.job.model_names import RESNETS, VGGS
from potluck.models.resnet import ResNet
from potluck.models.vgg import VGG
from potluck.text import printable, suggest

# Others would let a job download a file, or name a class to call.
_ARGUMENTS = ("dropout", "width_mult", "stochastic_depth_prob", "image_size")


def build_vision_model(name: str, args: Mapping[str, Any], classes: int) -> nn.Module:
    known = () if name in RESNETS else _ARGUMENTS[:1] if name in VGGS else _ARGUMENTS
    for key, value in args.items():
        if key not in known:
            advice = (
                "Name a .safetensors file in [model] weights." if key in ("weights", "pretrained") else None
            )
            raise PotluckError(
                f'[model] args: {name} has no argument "{printable(key, 60)}". '
                f"{advice or suggest(key, known)}"
            )
        if type(value) not in (int, float):
            raise PotluckError(f"[model] args: {key} must be a number.")
    if name in RESNETS + VGGS:
        depth = int(re.findall(r"\d+", name)[0])
        if name in VGGS:
            return VGG(classes, depth, name.endswith("_bn"), **args)
        return ResNet(3, classes, depth, widening=2 if name.startswith("wide") else 1)
    try:
        import torchvision
    except Exception as error:  # one built for another torch fails in many ways
        raise PotluckError(
            f"torchvision:{name} needs torchvision ({first_line(error)}). Install the one that matches "
            f"this torch, or name a model that needs none. {suggest(name, RESNETS + VGGS)}"
        ) from None
    if name not in (names := torchvision.models.list_models(torchvision.models)):
        raise PotluckError(f'torchvision has no classifier "{name}". {suggest(name, names)}')
    plain = {"aux_logits": False, "init_weights": True} if name in ("googlenet", "inception_v3") else {}
    model: nn.Module = torchvision.models.get_model(name, weights=None, num_classes=classes, **plain, **args)
    return model
