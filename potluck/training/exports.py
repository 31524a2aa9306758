"""Model files that carry all that is needed to use them. docs/formats.md describes them."""

from __future__ import annotations

import base64
from typing import Literal

import torch
import zstandard
from pydantic import BaseModel
from torch import Tensor, nn

from potluck.errors import PotluckError
from potluck.export_files import ABOUT_FILE, ABOUT_KEY
from potluck.job.recipe import Recipe
from potluck.models.language import Adapted
from potluck.models.torchscript import dump_script, is_scripted
from potluck.models.weights import weight_pieces
from potluck.training.inputs import Inputs

SCRIPT_KEY, ADAPTER_KEY = "potluck.script", "adapter_config"


class About(BaseModel, frozen=True):
    format: Literal[1]
    round: int
    recipe: Recipe
    origin: str = ""  # tells apart jobs that have the same recipe

    def dump(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


class Prepared(nn.Module):
    """A model behind its job's transform."""

    def __init__(self, recipe: Recipe, model: nn.Module) -> None:
        super().__init__()
        self.inputs, self.model = Inputs(recipe), model

    def forward(self, x: Tensor) -> Tensor:
        if (
            self.inputs.images and self.inputs.channels > 1 and x.dim() != 4
        ):  # or colours would pass for images
            raise ValueError("give a batch of images with their channels: for one image, image[None]")
        output: Tensor = self.model(self.inputs(x))
        return output


def export_torchscript(model: nn.Module, about: About) -> bytes:
    if isinstance(model, Adapted):
        raise PotluckError(
            "a language model cannot be TorchScript. Export it to a folder, or as .safetensors."
        )
    # With no transform it stays the very model that was sent in, with the same inputs, methods and keys.
    whole = Prepared(about.recipe, model).eval() if about.recipe.transform else model
    return dump_script(whole, {ABOUT_FILE: about.dump()})


def export_safetensors(model: nn.Module, about: About) -> bytes:
    metadata = {"format": "pt", ABOUT_KEY: about.dump()}
    # Copies, since a scripted model's own are zeroed for a moment below.
    state = {n: t.clone(memory_format=torch.contiguous_format) for n, t in model.state_dict().items()}
    if isinstance(model, Adapted):
        metadata[ADAPTER_KEY] = model.adapter_config()
    if is_scripted(model):  # its architecture is its code. Zeros make the rest of its archive shrink away.
        live = model.state_dict()
        try:
            for tensor in live.values():
                tensor.zero_()
            metadata[SCRIPT_KEY] = base64.b64encode(zstandard.compress(dump_script(model))).decode()
        finally:
            for name, tensor in live.items():
                tensor.copy_(state[name])
    return b"".join(weight_pieces(state, metadata))
