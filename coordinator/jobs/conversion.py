"""Turns the JSON body of POST /train into files and a job's settings.

As Python lists, MNIST would take over 1 GB. So the body is mapped, and decoded some rows at a time.
"""

import base64
import json
import mmap
import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from potluck.data.arrays import as_samples
from potluck.data.dataset import CHUNK_BYTES
from potluck.errors import PotluckError, first_line
from potluck.text import printable, suggest
from protos.v1.worker_pb2 import Convert

SAMPLES, LABELS, MODEL = "data.npy", "labels.npy", "model.pt"
_DEFAULTS = {"lr": 0.01, "epochs": 3, "batch_size": 64}
_KEYS = ("data", "labels", "model", *_DEFAULTS)


def convert(task: Convert) -> str:
    folder, fields = Path(task.folder), _fields(Path(task.body))
    lr, epochs, batch_size = (_number(key, fields) for key in _DEFAULTS)
    if "model" in fields:
        (folder / MODEL).write_bytes(_from_base64("model", fields["model"]))
    # The default model flattens its input. Flat data keeps the order of the values the same for it.
    _write_samples(_rows("data", fields["data"], folder), folder / SAMPLES, flat="model" not in fields)
    labels = _rows("labels", fields["labels"], folder)
    np.save(folder / LABELS, _array("labels", labels, 0, len(labels)), allow_pickle=False)
    settings = {
        "name": "train",
        "rounds": epochs,
        "model": {"file": MODEL} if "model" in fields else {"name": "mlp"},
        "data": {"train": SAMPLES},
        "train": {
            "loss": "cross_entropy",
            "optimizer": "sgd",
            "lr": lr,
            "batch_size": batch_size,
            "momentum": 0.0,
        },
    }
    return json.dumps(settings)


def _fields(path: Path) -> dict[str, msgspec.Raw]:
    with path.open("rb") as file:
        body = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
    try:
        fields = msgspec.json.decode(memoryview(body), type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError) as error:
        place = re.search(r"\(byte (\d+)\)", str(error))
        if place and re.search(rb"NaN|Inf", body[max(0, int(place[1]) - 2) : int(place[1]) + 4]):
            raise PotluckError(
                f"the body holds NaN or infinity, at byte {place[1]}. Remove or fill it."
            ) from None
        raise PotluckError(
            f'the body must be a JSON object with "data" and "labels" ({first_line(error)}).'
        ) from None
    for key in fields.keys() - _KEYS:
        raise PotluckError(f'there is no key "{printable(key, 60)}". {suggest(key, _KEYS)}')
    fields = {key: value for key, value in fields.items() if _start(value) != b"n"}
    for key in (key for key in ("data", "labels") if key not in fields):
        raise PotluckError(f'"{key}" is missing. Give nested lists, or the base64 of an .npy file.')
    return fields


def _start(raw: msgspec.Raw) -> bytes:
    """The first byte of a JSON value tells its type."""
    return bytes(memoryview(raw)[:1])


def _number(key: str, fields: dict[str, msgspec.Raw]) -> float:
    try:
        value = msgspec.json.decode(fields[key], type=float) if key in fields else float(_DEFAULTS[key])
    except ValueError:
        value = 0.0
    if not 0 < value <= 1e9 or not (key == "lr" or value.is_integer()):
        raise PotluckError(f'"{key}" must be a {"" if key == "lr" else "whole "}number above 0.')
    return value if key == "lr" else int(value)


def _from_base64(key: str, raw: msgspec.Raw) -> bytes:
    try:
        return base64.b64decode(msgspec.json.decode(raw, type=str))
    except ValueError:
        raise PotluckError(f'"{key}" is not base64. Send base64.b64encode(content).decode().') from None


def _rows(key: str, raw: msgspec.Raw, folder: Path) -> list[msgspec.Raw] | NDArray[Any]:
    rows: list[msgspec.Raw] | NDArray[Any]
    if _start(raw) == b"[":
        rows = msgspec.json.decode(raw, type=list[msgspec.Raw])
    elif _start(raw) == b'"':
        (path := folder / f"sent-{key}").write_bytes(_from_base64(key, raw))
        try:
            rows = np.atleast_1d(np.lib.format.open_memmap(path, "r"))
        except Exception:  # a broken header fails in many ways
            raise PotluckError(
                f'"{key}" is not a whole .npy file of numbers, and pickles are never loaded. Use np.save.'
            ) from None
    else:
        raise PotluckError(f'"{key}" must be nested lists, or the base64 of an .npy file.')
    if not len(rows):
        raise PotluckError(f'"{key}" is empty.')
    return rows


def _array(key: str, rows: list[msgspec.Raw] | NDArray[Any], start: int, end: int) -> NDArray[Any]:
    """Each row is as the very first."""
    if not isinstance(rows, list):
        return np.asarray(rows[start:end])

    def decoded(part: list[msgspec.Raw]) -> NDArray[Any] | None:
        try:
            array = np.array([msgspec.json.decode(row) for row in (rows[0], *part)])[1:]
        except (ValueError, RecursionError):
            return None
        return array if array.dtype.kind in ("biuf" if key == "data" else "biufU") else None

    if (array := decoded(rows[start:end])) is None:
        row = next((row for row in range(start, end) if decoded(rows[row : row + 1]) is None), start)
        raise PotluckError(
            f"{key}[{row}] holds something that is no number, or differs in shape from {key}[0]."
        )
    return array


def _write_samples(rows: list[msgspec.Raw] | NDArray[Any], path: Path, flat: bool) -> None:
    first = _array("data", rows, 0, 1)
    if first.dtype.kind not in "biuf" or not first.size:
        raise PotluckError("data[0] holds no numbers.")
    shape = (len(rows), first.size) if flat or first.ndim == 1 else (len(rows), *first.shape[1:])
    step = max(1, CHUNK_BYTES // (4 * first.size))
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for start in range(0, len(rows), step):
            x = _array("data", rows, start, min(len(rows), start + step))
            # Not as pixels, which would be scaled: the model must get just what was sent.
            file.write(as_samples(x.astype(np.float32) if x.dtype == np.uint8 else x, start).tobytes())
