"""`potluck.load`: an exported file as a module that is ready to use."""

from __future__ import annotations

import base64
import io
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any, Callable, NamedTuple, Sequence, cast

import safetensors
import torch
import zstandard
from torch import nn

from potluck.errors import PotluckError, first_line
from potluck.export_files import ABOUT_FILE, ABOUT_KEY, WEIGHTS_FILES, files_in_metadata
from potluck.hub import load_tokenizer
from potluck.models.building import Built, build
from potluck.models.layout import Layout
from potluck.models.sources import ModelSource
from potluck.models.torchscript import load_script
from potluck.models.transformer import Transformer
from potluck.models.vetting import check_script
from potluck.prediction import Predictor
from potluck.training.devices import place
from potluck.training.exports import SCRIPT_KEY, About, Prepared

_CPU = torch.device("cpu")


class Export(NamedTuple):
    about: About
    model: nn.Module  # as it was trained, with nothing before it
    # Its tokeniser and configuration. The folder goes when this does.
    files: tempfile.TemporaryDirectory[str] | None = None

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.about.recipe, Built(self.model.eval(), [], []), self.files)


def load(path: str | os.PathLike[str], *, allow_code: Sequence[str] = ()) -> nn.Module:
    """The model behind its job's preparation, on the CPU and in eval mode.

    It has `predict` for raw samples, `classes` and `columns` (names, or None) and `round`. A model from the
    Hub comes as transformers' or peft's, with a `tokenizer` if it reads text. A "python:" model loads only if
    `allow_code` names its package.
    """
    return ready_to_use(read_export(Path(path), allow_code))


def ready_to_use(export: Export) -> nn.Module:
    about, model, recipe = export.about, export.model, export.about.recipe
    ready: Any
    if isinstance(model, Transformer):
        ready = model.inner
        if recipe.options.text:
            ready.tokenizer = load_tokenizer(Path(export.files.name) if export.files else model.folder)
    else:
        ready = Prepared(recipe, model)
        ready.register_forward_pre_hook(_as_tensors)
    ready.classes, ready.columns, ready.round = recipe.targets.names, recipe.inputs.column_names, about.round
    ready.predict = export.predictor.predict
    module: nn.Module = ready.eval()
    return module


def weights_file(path: Path) -> Path:
    """Of an export that may be a folder. It holds all that Potluck reads."""
    return next((path / name for name in WEIGHTS_FILES if (path / name).exists()), path)


def read_export(
    path: Path, allow_code: Sequence[str], device: torch.device = _CPU, allow_scripts: bool = True
) -> Export:
    file = weights_file(path)

    def vet(script: bytes) -> None:
        if not allow_scripts:
            raise PotluckError(
                "it is the owner's TorchScript, which would run here with no sandbox. If you trust it, give "
                "--allow-unsandboxed-models."
            )
        check_script(script)

    try:
        if file.suffix.lower() == ".onnx":
            raise PotluckError("ONNX is for other runtimes. Export the job as .safetensors, and give that.")
        with file.open("rb") as opened:
            scripted = opened.read(9)[8:] != b"{"
        export = (
            _from_torchscript(file.read_bytes(), vet, device)
            if scripted
            else _from_safetensors(file, allow_code, vet, device)
        )
        return export if device == _CPU else export._replace(model=place(export.model, device))
    except (OSError, safetensors.SafetensorError, zstandard.ZstdError) as error:
        raise PotluckError(f"cannot read {file}: {first_line(error)}.") from None
    except PotluckError as error:
        raise error.at(file) from None


def _as_tensors(_module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(torch.as_tensor, inputs))


def _from_torchscript(content: bytes, vet: Callable[[bytes], None], device: torch.device) -> Export:
    if not zipfile.is_zipfile(io.BytesIO(content)):
        raise PotluckError("it is cut short, or is no model. Write it with `coordinator export`.")
    vet(content)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        texts = [archive.read(name) for name in archive.namelist() if name.endswith(f"/extra/{ABOUT_FILE}")]
    about, whole = About.parse(texts[0] if texts else None), load_script(content, device)
    return Export(about, cast(nn.Module, whole.model) if Prepared(about.recipe, whole).changes else whole)


def _from_safetensors(
    path: Path, allow_code: Sequence[str], vet: Callable[[bytes], None], device: torch.device
) -> Export:
    with safetensors.safe_open(str(path), framework="pt") as file:
        metadata = file.metadata() or {}
        # From this same opening, since an agent may replace the file at any moment.
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    about, script, folder = About.parse(metadata.get(ABOUT_KEY)), b"", tempfile.TemporaryDirectory()
    source, files = ModelSource(about.recipe.model), files_in_metadata(metadata)
    source.check_allowed(allow_code, 'If you trust it, pass allow_code=["{0}"], or --allow-code {0}.')
    if source.is_script:
        script = zstandard.decompress(base64.b64decode(metadata.get(SCRIPT_KEY, "")))
        vet(script)
    for name, content in files.items():
        Path(folder.name, name).write_bytes(content)
    with torch.random.fork_rng(devices=[]):  # building a model seeds the generator, which is the caller's
        model = build(about.recipe, script, device, Path(folder.name)).module
    Layout.of(model).write(model, weights)
    if not files:
        folder.cleanup()
    return Export(about, model, folder if files else None)
