"""Model files that carry all that is needed to use them. docs/formats.md describes them."""

from __future__ import annotations

import base64
import json
from typing import Literal

import torch
import zstandard
from pydantic import BaseModel
from torch import Tensor, nn

from potluck.errors import PotluckError
from potluck.export_files import ABOUT_FILE, ABOUT_KEY, pack_files
from potluck.inputs.layers import layer_for
from potluck.job.recipe import Recipe
from potluck.job.upgrading import upgraded
from potluck.models.torchscript import dump_script, is_scripted
from potluck.models.transformer import Transformer
from potluck.models.weights import weight_pieces

SCRIPT_KEY = "potluck.script"


class About(BaseModel, frozen=True):
    format: Literal[1, 2] = 2
    round: int
    recipe: Recipe
    origin: str = ""  # tells apart jobs that have the same recipe

    def dump(self) -> str:
        return self.model_dump_json()

    @classmethod
    def parse(cls, text: str | bytes | None) -> About:
        if not text or text.isdigit():  # a number is the version of a coordinator's own file of weights
            raise PotluckError("it does not say what model it holds. Write it with `coordinator export`.")
        try:
            fields = json.loads(text)
            if "code" not in fields["recipe"]:
                return cls(**{**fields, "recipe": upgraded(fields["recipe"])})
        except (ValueError, KeyError, TypeError, PotluckError):
            raise PotluckError("it was written by a newer Potluck. Upgrade this one.") from None
        raise PotluckError(
            "it holds the weights of a script's model. Build that model, and call "
            "model.load_state_dict(safetensors.torch.load_file(PATH))."
        )


class Prepared(nn.Module):
    """A model that takes samples as they are stored, and gives numbers in the data's own units."""

    def __init__(self, recipe: Recipe, model: nn.Module) -> None:
        super().__init__()
        self.inputs, self.model, targets = layer_for(recipe.inputs), model, recipe.targets
        self.rescales = (targets.mean, targets.spread) != ([0.0], [1.0])
        repeats = recipe.task.outputs // len(targets.mean) if self.rescales else 1
        self.register_buffer("mean", torch.tensor(targets.mean * repeats), False)
        self.register_buffer("spread", torch.tensor(targets.spread * repeats), False)
        self.mean: Tensor
        self.spread: Tensor
        self.changes = self.inputs.changes or self.rescales

    def forward(self, x: Tensor) -> Tensor:
        if self.inputs.in_colour and x.dim() != 4:  # or colours would pass for images
            raise ValueError("give a batch of images with their channels: for one image, image[None]")
        return self.in_own_units(self.model(self.inputs(x)))

    def in_own_units(self, output: Tensor) -> Tensor:
        if self.rescales:
            return (output.reshape(-1, self.spread.size(0)) * self.spread + self.mean).reshape(output.shape)
        return output


def export_torchscript(model: nn.Module, about: About) -> bytes:
    if isinstance(model, Transformer):
        raise PotluckError(
            "a model from the Hub cannot be TorchScript. Export it to a folder, or as .safetensors."
        )
    # With nothing to prepare it stays the very model that was sent in, with the same inputs, methods and
    # keys.
    prepared = Prepared(about.recipe, model).eval()
    return dump_script(prepared if prepared.changes else model, {ABOUT_FILE: about.dump()})


def export_safetensors(model: nn.Module, about: About) -> bytes:
    metadata = {"format": "pt", ABOUT_KEY: about.dump()}
    # Copies, since a scripted model's own are zeroed for a moment below.
    state = {n: t.clone(memory_format=torch.contiguous_format) for n, t in model.state_dict().items()}
    if isinstance(model, Transformer):
        metadata.update(pack_files(model.side_files()))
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
