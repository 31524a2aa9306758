"""Saves a job's model, as a file or as a folder that transformers or peft loads too."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any, Iterator

import safetensors

from potluck.client.http import Client, job_path
from potluck.errors import PotluckError
from potluck.export_files import (
    FORMATS,
    WEIGHTS_FILES,
    check_replaceable,
    files_in_metadata,
    replacing_export,
)
from potluck.files import write_file


def check_output(output: Path, from_hub: bool, own_code: bool) -> None:
    if own_code and output.suffix.lower() != ".safetensors":
        raise PotluckError("a script's model is exported as weights. Give a name that ends in .safetensors.")
    if output.suffix.lower() in FORMATS:
        check_replaceable(output)
    elif not from_hub:
        raise PotluckError(f"cannot tell the format of {output}. End its name in .safetensors, .pt or .onnx.")
    elif output.exists() and not output.is_dir():
        raise PotluckError(f"{output} is a file. Give a folder, or a name that ends in .safetensors.")
    elif weights := [output / name for name in WEIGHTS_FILES if (output / name).exists()]:
        for file in weights:
            check_replaceable(file)
    elif any(output.glob("*.json")):
        raise PotluckError(f"{output} holds another model's files, or yours. Give another folder.")


def save_model(client: Client, status: dict[str, Any], output: Path, **query: Any) -> int:
    """Gives its round."""
    model, own_code = status["settings"]["model"], "code" in status["settings"]
    with saving(output, model.get("name", ""), model.get("tune", ""), own_code) as (fresh, form):
        headers = client.download(job_path(status["id"], "model"), fresh, format=form, **query)
    return int(headers["X-Potluck-Round"])


@contextlib.contextmanager
def saving(output: Path, model: str, tune: str, own_code: bool) -> Iterator[tuple[Path, str]]:
    """Gives the file to download to, and the format to ask for."""
    check_output(file := output, model.startswith("hf:"), own_code)
    if output.suffix.lower() not in FORMATS:
        name, other = WEIGHTS_FILES if tune in ("", "lora") else WEIGHTS_FILES[::-1]
        if (output / other).exists():
            raise PotluckError(f"{output} holds a model that was tuned in another way. Give another folder.")
        output.mkdir(parents=True, exist_ok=True)
        file = output / name
    earlier = _side_files(file) if file != output and file.exists() else {}
    with replacing_export(file) as fresh:
        yield fresh, FORMATS[file.suffix.lower()]
    if file != output:
        files = _side_files(file)
        for name in earlier.keys() - files.keys():  # they would pass for this model's
            (output / name).unlink(missing_ok=True)
        for name, content in files.items():
            write_file(output / name, content)


def _side_files(weights: Path) -> dict[str, bytes]:
    with safetensors.safe_open(str(weights), framework="numpy") as file:
        return files_in_metadata(file.metadata())
