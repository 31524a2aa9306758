"""`potluck.load`: an exported file as a module that is ready to use."""

from __future__ import annotations

import base64
import io
import os
import zipfile
from pathlib import Path
from typing import Any, Sequence, cast

import safetensors
import torch
import zstandard
from pydantic import ValidationError
from torch import nn

from potluck.errors import PotluckError, first_line
from potluck.export_files import ABOUT_FILE, ABOUT_KEY
from potluck.job.model_names import check_allowed
from potluck.models.hub import load_tokenizer
from potluck.models.language import Adapted
from potluck.models.layout import Layout
from potluck.models.torchscript import load_script
from potluck.models.vetting import check_script
from potluck.training.exports import SCRIPT_KEY, About, Prepared
from potluck.training.model import model_for


def load(path: str | os.PathLike[str], *, allow_code: Sequence[str] = ()) -> nn.Module:
    """The model behind its job's transform, on the CPU and in eval mode.

    It has `classes` and `columns` (names, or None) and `round`. A language model comes as peft's, with
    a `tokenizer`. A "python:" model loads only if `allow_code` names its package.
    """
    file = Path(path) / "adapter_model.safetensors" if Path(path).is_dir() else Path(path)
    about, model = read_export(file, allow_code)
    ready: Any
    if isinstance(model, Adapted):
        ready = model.inner
        ready.tokenizer = load_tokenizer(model.folder)
    else:
        ready = Prepared(about.recipe, model)
        ready.register_forward_pre_hook(_as_tensors)
    ready.classes, ready.columns, ready.round = about.recipe.class_names, about.recipe.columns, about.round
    module: nn.Module = ready.eval()
    return module


def read_export(file: Path, allow_code: Sequence[str]) -> tuple[About, nn.Module]:
    """With the model as it was trained, and no transform before it."""
    try:
        with file.open("rb") as opened:
            scripted = opened.read(9)[8:] != b"{"
        return _from_torchscript(file.read_bytes()) if scripted else _from_safetensors(file, allow_code)
    except (OSError, safetensors.SafetensorError, zstandard.ZstdError) as error:
        raise PotluckError(f"cannot read {file}: {first_line(error)}.") from None
    except PotluckError as error:
        raise error.at(file) from None


def _as_tensors(_module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(torch.as_tensor, inputs))


def _about(text: str | bytes | None) -> About:
    if not text:
        raise PotluckError("it does not say what model it holds. Write it with `coordinator export`.")
    try:
        return About.model_validate_json(text)
    except ValidationError:
        raise PotluckError("it was written by a newer Potluck. Upgrade this one.") from None


def _from_torchscript(content: bytes) -> tuple[About, nn.Module]:
    if not zipfile.is_zipfile(io.BytesIO(content)):
        raise PotluckError("it is cut short, or is no model. Write it with `coordinator export`.")
    check_script(content)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        texts = [archive.read(name) for name in archive.namelist() if name.endswith(f"/extra/{ABOUT_FILE}")]
    about, whole = _about(texts[0] if texts else None), load_script(content)
    return about, cast(nn.Module, whole.model) if about.recipe.transform else whole


def _from_safetensors(path: Path, allow_code: Sequence[str]) -> tuple[About, nn.Module]:
    with safetensors.safe_open(str(path), framework="pt") as file:
        metadata = file.metadata() or {}
        # From this same opening, since an agent may replace the file at any moment.
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    about, script = _about(metadata.get(ABOUT_KEY)), b""
    if about.recipe.model.kind == "python":
        check_allowed(about.recipe.model.name or "", allow_code, 'If you trust it, pass allow_code=["{}"].')
    if about.recipe.model.kind == "torchscript":
        script = zstandard.decompress(base64.b64decode(metadata.get(SCRIPT_KEY, "")))
        check_script(script)
    with torch.random.fork_rng(devices=[]):  # building a model seeds the generator, which is the caller's
        model = model_for(about.recipe, script)
    Layout.of(model).write(model, weights)
    return about, model
