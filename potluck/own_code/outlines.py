"""What follows from the outline of a script's model."""

from __future__ import annotations

import json
import math
from pathlib import Path

import torch
from pydantic import ValidationError

from potluck.errors import Code, MalformedError, PotluckError
from potluck.export_files import ABOUT_KEY
from potluck.job.code import Outline, TensorOutline
from potluck.job.recipe import CodeRecipe
from potluck.models.layout import Entry, Layout, Weights, dtype_name
from potluck.models.weights import cache_weights, load_weights, weight_pieces
from potluck.own_code.inside.tensors import wire_type
from potluck.tensor_bytes import bytes_of
from potluck.text import printable
from potluck.units import count

_OUTLINE = "/outline"
_FROZEN_TOLERANCE = 0.02  # of the largest sample, since a device may hold them in half precision


def held_as(tensor: TensorOutline) -> torch.dtype:
    return wire_type(getattr(torch, tensor.dtype), tensor.role)


def layout_of(outline: Outline) -> Layout:
    """Local and frozen tensors have no part in it."""
    return Layout(
        entries={
            name: Entry(
                shape=tuple(t.shape), role=t.role, dtype_name=dtype_name(held_as(t)), unbounded=t.unbounded
            )
            for name, t in outline.tensors.items()
            if t.role != "local"
        }
    )


def staying(outline: Outline) -> list[str]:
    """A notice for the owner, if an export is not the whole model."""
    local = sum(tensor.role == "local" for tensor in outline.tensors.values())
    parts = [
        count(n, f"{kind} tensor") for kind, n in (("frozen", len(outline.frozen)), ("local", local)) if n
    ]
    return [f"updates and exports leave out {' and '.join(parts)}"] if parts else []


def require_same(job: Outline, here: Outline) -> None:
    """A script may build another model from other data, as when it counts the classes that it sees."""
    theirs, ours = (
        {name: (t.shape, held_as(t), t.role) for name, t in one.tensors.items() if t.role != "local"}
        for one in (job, here)
    )
    for name in {**theirs, **ours}:
        if theirs.get(name) != ours.get(name):
            shapes = [str(one[name][0]) if name in one else "absent" for one in (ours, theirs)]
            raise PotluckError(
                f"""the script's model is not the job's: "{printable(name, 100)}" is {shapes[0]} here, and """
                f"{shapes[1]} there",
                Code.OTHER_MODEL,
                list(job.tensors).index(name) if name in job.tensors else -1,
            )
    for name, samples in job.frozen.items():
        slack, own = _FROZEN_TOLERANCE * max(map(abs, samples), default=0), here.frozen.get(name, [])
        if len(own) != len(samples) or not all(
            math.isclose(a, b, abs_tol=slack) for a, b in zip(own, samples)
        ):
            raise PotluckError(
                f'the frozen tensor "{printable(name, 100)}" is not the same here as on other devices',
                Code.OTHER_FROZEN,
            )


def write_first_model(path: Path, outline: Outline, weights: Weights) -> None:
    text = torch.frombuffer(bytearray(outline.model_dump_json().encode()), dtype=torch.uint8)
    cache_weights(path, {**weights, _OUTLINE: text})


def read_first_model(path: Path) -> tuple[Outline, Weights]:
    """Of a device, which may have sent anything."""
    try:
        weights = load_weights(path)
        outline = Outline.model_validate_json(bytes(bytes_of(weights.pop(_OUTLINE))))
    except (MalformedError, KeyError, ValidationError):
        raise MalformedError("what it sent as the first model is none", Code.OTHER_MODEL) from None
    layout = layout_of(outline)
    floats = all(layout.entries[name].dtype_name == "float32" for name in layout.names("parameter"))
    if not (layout.fits(weights) and layout.parameter_count and floats):
        raise MalformedError("its first model does not fit its outline", Code.OTHER_MODEL)
    return outline, {
        name: weights[name] + (0.0 if e.dtype.is_floating_point else False)
        for name, e in layout.entries.items()
    }


def require_finite(layout: Layout, weights: Weights) -> None:
    for name, entry in layout.entries.items():
        if not (entry.unbounded or weights[name].isfinite().all()):
            raise PotluckError(f'"{printable(name, 100)}" of the first model is not finite', Code.OTHER_MODEL)


def export_weights(
    recipe: CodeRecipe, weights: Weights, round_: int, origin: str, torchscript: bool
) -> bytes:
    """For `load_state_dict`, so a tied tensor appears under each of its names."""
    if torchscript:
        raise PotluckError("only its script can build this model. Export the weights, as .safetensors.")
    assert recipe.outline
    tied = {alias: weights[name] for alias, name in recipe.outline.aliases.items() if name in weights}
    described = recipe.model_dump(mode="json", exclude={"outline"})
    about = json.dumps({"format": 2, "round": round_, "recipe": described, "origin": origin})
    return b"".join(weight_pieces({**tied, **weights}, {"format": "pt", ABOUT_KEY: about}))
