"""From a recipe to its module."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, NamedTuple

import torch
from torch import Tensor, nn

from potluck.errors import PotluckError
from potluck.hub import Repository
from potluck.job.recipe import Recipe
from potluck.job.spec import ModelSpec
from potluck.models.builtin import build_model
from potluck.models.factories import call_factory, check_factory
from potluck.models.starting import freeze, last_layer, overlay
from potluck.models.torchscript import load_script
from potluck.models.transformer import Transformer, check_arguments
from potluck.models.vision import build_vision_model


class Built(NamedTuple):
    module: nn.Module
    head: list[nn.Parameter]  # the layers that a pretrained model has been given for this job
    notices: list[str]

    def argument(self, tensors: Mapping[str, Tensor]) -> Any:
        """What its forward pass takes."""
        return tensors if isinstance(self.module, Transformer) else tensors["x"]


def build(
    recipe: Recipe, script: bytes = b"", device: torch.device | str = "cpu", files: Path | None = None
) -> Built:
    """Whether the recipe's code may run here is the caller's to decide.

    `files` are those of an export, whose weights the caller is about to load.
    """
    torch.manual_seed(recipe.seed)
    spec, task, notices = recipe.model, recipe.task, []
    if spec.kind == "hf":
        transformer = Transformer(recipe, files)
        module: nn.Module = transformer
        head = transformer.head
    else:
        if spec.tune == "lora":
            raise PotluckError('[model] tune = "lora" is for transformers from the Hub. Use "all" or "head".')
        module = _plain(spec, recipe.inputs.model_shape, task.outputs, script, device)
        state = module.state_dict(keep_vars=True)
        head = [
            t
            for name, t in state.items()
            if name.rpartition(".")[0] == last_layer(module) and t.requires_grad
        ]
        if spec.hub_weights and files is None:
            with torch.no_grad():
                weights = {name: tensor.detach() for name, tensor in state.items()}
                notices = overlay(weights, _checkpoint(Repository.of(spec.hub_weights)))
                module.load_state_dict(weights)
    if spec.tune == "head":
        kept = set(map(id, head))
        for parameter in module.parameters():
            parameter.requires_grad_(id(parameter) in kept)
    freeze(module, spec.freeze or ())
    return Built(module, head, notices)


def check_buildable(spec: ModelSpec) -> None:
    """As far as that can be told before the data is known."""
    if spec.kind == "hf":
        check_arguments(spec)
    elif spec.kind == "python":
        check_factory(spec.name or "", spec.args)
    elif spec.kind != "torchscript":
        with torch.device("meta" if spec.sized_by_job else "cpu"):
            freeze(_plain(spec, (3, 4096, 4096), 2), spec.freeze or ())


def _plain(
    spec: ModelSpec,
    shape: tuple[int, ...],
    outputs: int,
    script: bytes = b"",
    device: torch.device | str = "cpu",
) -> nn.Module:
    name = spec.name or ""
    if spec.kind == "torchscript":
        return load_script(script, device)
    if spec.kind == "torchvision":
        return build_vision_model(name.partition(":")[2], spec.args, outputs)
    return (call_factory if spec.kind == "python" else build_model)(name, spec.args, shape, outputs)


def _checkpoint(repository: Repository) -> Path:
    if not (path := repository.folder(weights=True) / "model.safetensors").exists():
        raise PotluckError(
            f"[model] weights: hf:{repository.name} has no model.safetensors. Name one that has."
        )
    return path
