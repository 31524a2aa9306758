"""The models that a job can name, and what each asks of the machine that runs it."""

from __future__ import annotations

import re
from typing import Iterable

from potluck.errors import PotluckError
from potluck.text import printable, suggest

BUILT_IN = ("mlp", "lenet", "cnn", "resnet18")
# These torchvision models are built without torchvision, which is hard to install on a Jetson.
RESNETS = (
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "wide_resnet50_2",
    "wide_resnet101_2",
)
VGGS = tuple(f"vgg{depth}{norm}" for depth in (11, 13, 16, 19) for norm in ("", "_bn"))
_FORMS = {
    "torchvision": (r"[a-z][a-z0-9_]{0,60}", "torchvision:resnet50"),
    "hf": (r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", "hf:distilbert/distilgpt2"),
    "python": (r"([^\W\d]\w*\.)*[^\W\d]\w*:[^\W\d]\w*", "python:package.module:factory"),
}


def name_problem(name: str) -> str | None:
    kind, colon, rest = name.partition(":")
    if not colon and name not in BUILT_IN:
        if name.lower().endswith((".pt", ".pth")):
            return f'For TorchScript, write file = "{printable(name, 60)}" in its place.'
        advice = suggest(name, BUILT_IN).replace("resnet18.", 'resnet18, "torchvision:", "hf:" or "python:".')
        return f'Did you mean "torchvision:{name}"?' if name in RESNETS + VGGS else advice
    if colon and kind not in _FORMS:
        return suggest(f"{kind}:", [f"{form}:" for form in _FORMS])
    if colon and not re.fullmatch(_FORMS[kind][0], rest):
        return f'Write it like "{_FORMS[kind][1]}".'
    return None


def is_within(module: str, packages: Iterable[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def check_allowed(name: str, packages: Iterable[str], how: str) -> None:
    """For "python:module:attribute". `how` is the way to allow a package, with {} for its name."""
    module = name.split(":")[1]
    if not is_within(module, packages):
        raise PotluckError(f"{printable(name)} is code. {how.format(module.partition('.')[0])}")
