"""Starting weights and frozen layers."""

from __future__ import annotations

import fnmatch
import re
from pathlib import Path
from typing import Sequence

import safetensors
import safetensors.torch
import torch
from torch import nn

from potluck.data.names import listed, name_key
from potluck.errors import PotluckError
from potluck.job.earlier import class_places, recipe_in
from potluck.job.recipe import Recipe
from potluck.models.layout import Weights, is_unbounded
from potluck.text import printable

# What DataParallel, torch.compile and Lightning put before the names.
_WRAPPERS = re.compile(r"^((module|_orig_mod|model)\.)+|(?<=\.)_orig_mod\.")
_HOW = "Save them with safetensors.torch.save_file(model.state_dict(), path)."


def freeze(model: nn.Module, patterns: Sequence[str]) -> None:
    state = model.state_dict(keep_vars=True)
    for pattern in patterns:
        names = [
            name for name in state if fnmatch.fnmatchcase(name, pattern) or name.startswith(f"{pattern}.")
        ]
        if not names:
            layers = list(dict.fromkeys(name.partition(".")[0] for name in state))
            raise PotluckError(
                f'[model] freeze: "{printable(pattern, 60)}" matches nothing. It has {listed(layers)}.'
            )
        for name in names:
            state[name].requires_grad_(False)


def last_layer(model: nn.Module) -> str:
    return next((name.rpartition(".")[0] for name, _ in reversed(list(model.named_parameters()))), "")


def overlay(weights: Weights, path: Path, recipe: Recipe | None = None) -> list[str]:
    """Puts the file's tensors in place of the model's own, and gives notices for the owner.

    An export knows which input is which column, and which output is which class.
    """
    with path.open("rb") as file:
        if file.read(9)[8:] != b"{":
            raise PotluckError(f"[model] weights is a pickled checkpoint, or some other format. {_HOW}")
    try:
        given = safetensors.torch.load_file(str(path))
    except safetensors.SafetensorError:
        raise PotluckError("[model] weights is cut short or damaged. Copy it again.") from None
    bare = {_WRAPPERS.sub("", name): tensor for name, tensor in given.items()}
    # The last layer is the one that depends on the classes, so it may well be new.
    head, fresh = list(weights)[-1].rpartition(".")[0], False
    earlier, places, rows_moved = recipe_in(path), None, False
    if recipe and earlier:
        _check_order("columns", earlier.inputs.column_names, recipe.inputs.column_names)
        places = class_places(recipe.targets, earlier.targets)
    for name, own in weights.items():
        tensor = given.get(name, bare.get(_WRAPPERS.sub("", name)))
        if earlier and places and tensor is not None and name.rpartition(".")[0] == head:
            if own.shape[:1] == (len(places),) and tensor.shape == (earlier.targets.size, *own.shape[1:]):
                rows = [
                    own[now] if then is None else tensor[then].to(own.dtype)
                    for now, then in enumerate(places)
                ]
                tensor, rows_moved = torch.stack(rows), True
            elif own.shape[:1] == (1,) and None in places:  # one logit, for two other classes
                fresh = True
                continue
        if tensor is not None and tensor.shape == own.shape:
            weights[name] = tensor.to(own.dtype, copy=True) + (0.0 if own.is_floating_point() else False)
            if not (weights[name].isfinite().all() or is_unbounded(own)):
                raise PotluckError(f"[model] weights: {name} holds NaN or infinity. Use another checkpoint.")
        elif name.rpartition(".")[0] == head and not all(other.startswith(head) for other in weights):
            fresh = True
        elif not name.endswith("num_batches_tracked"):
            found = (
                "is missing" if tensor is None else f"has shape {list(tensor.shape)}, not {list(own.shape)}"
            )
            raise PotluckError(f"[model] weights: {name} {found}. Give weights of this same model.")
    if places and rows_moved:
        kept = sum(place is not None for place in places)
        return [f"the starting weights know {kept:,} of the {len(places):,} classes"] * (kept < len(places))
    if recipe and earlier and places and not fresh:
        _check_order("classes", earlier.targets.names, recipe.targets.names)
    return [f'the starting weights do not fit the last layer, "{head}", so it starts afresh'] if fresh else []


def _check_order(key: str, theirs: list[str] | None, ours: list[str] | None) -> None:
    before, now = ([name_key(name) for name in names or ()] for names in (theirs, ours))
    if theirs and before != now and sorted(before) == sorted(now):
        raise PotluckError(
            f"[model] weights has its {key} in another order. Put them in [data] {key}: {listed(theirs)}."
        )
