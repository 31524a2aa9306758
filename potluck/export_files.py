"""Writes an export where a file may be already, and loses nothing. This needs no torch."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
import re
import zipfile
from pathlib import Path
from typing import Any, Iterator, Literal, Mapping

import safetensors
import zstandard
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from potluck.errors import PotluckError
from potluck.files import move_aside, move_durably, read_chunks, temporary_beside

ExportFormat = Literal["safetensors", "torchscript", "onnx"]
FORMATS: dict[str, ExportFormat] = {".safetensors": "safetensors", ".pt": "torchscript", ".onnx": "onnx"}
# Where an export describes itself: in safetensors' and ONNX's metadata, and among TorchScript's extra files.
ABOUT_KEY, ABOUT_FILE = "potluck", "potluck.json"
_FILE_KEY = "potluck.file."
# In a folder for peft, and in one for transformers.
WEIGHTS_FILES = ("adapter_model.safetensors", "model.safetensors")
_ONNX_GRAPH, _ONNX_METADATA = 7, 14  # fields of its ModelProto


def pack_files(files: Mapping[str, bytes]) -> dict[str, str]:
    """As metadata, so that one file holds a model's tokeniser and configuration too."""
    return {
        _FILE_KEY + name: base64.b64encode(zstandard.compress(text)).decode() for name, text in files.items()
    }


def files_in_metadata(metadata: Mapping[str, str]) -> dict[str, bytes]:
    names = {key[len(_FILE_KEY) :]: text for key, text in metadata.items() if key.startswith(_FILE_KEY)}
    plain = {
        name: text for name, text in names.items() if re.fullmatch(r"\w[\w-]*\.(json|txt|jinja|model)", name)
    }
    return {name: zstandard.decompress(base64.b64decode(text)) for name, text in plain.items()}


def is_export(path: Path) -> bool:
    return path.suffix.lower() in FORMATS and _about(path) is not None


def check_replaceable(path: Path) -> None:
    if path.is_dir() or not path.parent.is_dir():
        problem = f"{path} is a folder" if path.is_dir() else f"the folder {path.parent} does not exist"
        raise PotluckError(f"{problem}. Give the path of a file to write.")
    if path.exists() and path.stat().st_size and _about(path) is None:
        raise PotluckError(f"{path} exists, and is no export of Potluck's. Move it, or give another name.")


@contextlib.contextmanager
def replacing_export(path: Path) -> Iterator[Path]:
    """Gives the file to write. It replaces an earlier round of the same job, and no other model."""
    check_replaceable(path)
    fresh = temporary_beside(path)
    try:
        yield fresh
        if path.exists() and path.stat().st_size and not _supersedes(fresh, path):
            move_aside(path)
        move_durably(fresh, path)
    finally:
        fresh.unlink(missing_ok=True)


def _supersedes(fresh: Path, earlier: Path) -> bool:
    new, old = _about(fresh), _about(earlier)
    if not (new and old and new["recipe"] == old["recipe"]):
        return False
    return bool(new["origin"] == old["origin"] and new["round"] > old["round"]) or _tensors_hash(
        fresh
    ) == _tensors_hash(earlier)


def _about(path: Path) -> dict[str, Any] | None:
    try:
        if _is_safetensors(path):
            with safetensors.safe_open(str(path), framework="numpy") as file:
                about = json.loads(file.metadata()[ABOUT_KEY])
        elif _is_onnx(path):
            entries = (_fields(entry, 1, 2) for entry in _fields(path.read_bytes(), _ONNX_METADATA))
            about = json.loads(dict(entries)[ABOUT_KEY.encode()])
        else:
            with zipfile.ZipFile(path) as archive:
                (name,) = (name for name in archive.namelist() if name.endswith(f"/extra/{ABOUT_FILE}"))
                about = json.loads(archive.read(name))
        return {"round": int(about["round"]), "recipe": about["recipe"], "origin": about.get("origin")}
    except (safetensors.SafetensorError, zipfile.BadZipFile, DecodeError, KeyError, TypeError, ValueError):
        return None


def _is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def _is_onnx(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) == b"\x08"  # the tag of its first field


def _fields(message: bytes, *numbers: int) -> list[Any]:
    """Read with no schema, so that only the coordinator's machine needs the onnx package."""
    fields: Any = UnknownFieldSet(Empty.FromString(message))
    return [field.data for field in fields if field.field_number in numbers]


def _tensors_hash(path: Path) -> bytes:
    """Not of the whole file, since TorchScript is not saved as the same bytes each time."""
    digest = hashlib.sha256()
    if _is_safetensors(path):
        header = int.from_bytes(next(read_chunks(path, 8)), "little")
        for chunk in read_chunks(path, offset=8 + header):
            digest.update(chunk)
    elif _is_onnx(path):
        digest.update(b"".join(_fields(path.read_bytes(), _ONNX_GRAPH)))
    else:
        with zipfile.ZipFile(path) as archive:
            for name in sorted(name for name in archive.namelist() if "/data/" in name):
                digest.update(archive.read(name))
    return digest.digest()
