"""Named tensors at rest, and their hash."""

from __future__ import annotations

import json
import math
from pathlib import Path

import safetensors
import torch

from potluck.errors import MalformedError, first_line
from potluck.files import replacing
from potluck.models.hashing import hash_arrays
from potluck.models.layout import Weights, dtype_name
from potluck.tensor_bytes import bytes_of

_FORMAT = {"potluck": "1"}
_TYPES = {
    "float32": "F32",
    "float64": "F64",
    "float16": "F16",
    "bfloat16": "BF16",
    "bool": "BOOL",
    "int64": "I64",
    "int32": "I32",
    "int16": "I16",
    "int8": "I8",
    "uint8": "U8",
}


def weight_pieces(weights: Weights, metadata: dict[str, str] = _FORMAT) -> list[bytes | memoryview]:
    """A safetensors file, as views of the tensors.

    The library's writer copies the model twice, and puts metadata in no fixed order.
    """
    header: dict[str, object] = {"__metadata__": dict(sorted(metadata.items()))}
    pieces, start = [], 0
    for name, tensor in sorted(weights.items(), key=lambda item: (-item[1].element_size(), item[0])):
        pieces.append(bytes_of(tensor))
        place = [start, start := start + len(pieces[-1])]
        header[name] = {
            "dtype": _TYPES[dtype_name(tensor.dtype)],
            "shape": tensor.shape,
            "data_offsets": place,
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [len(text).to_bytes(8, "little") + text, *pieces]


def cache_weights(path: Path, weights: Weights) -> None:
    """For a file that can be lost: it is replaced whole, but nobody waits for the disk."""
    with replacing(path, durable=False) as file:
        file.writelines(weight_pieces(weights))


def load_weights(path: Path) -> Weights:
    path.stat()  # a missing file is an OSError on every version of safetensors
    try:
        with safetensors.safe_open(str(path), framework="pt") as file:
            if file.metadata() != _FORMAT:
                raise MalformedError(f"{path} was written by a newer Potluck. Upgrade this one.")
            # Copies, so that nothing keeps the file mapped while it is replaced or deleted.
            return {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise MalformedError(f"{path} is damaged: {first_line(error)}") from None


def hash_weights(weights: Weights) -> bytes:
    return hash_arrays({name: tensor.numpy() for name, tensor in weights.items()})


def norm_of(tensor: torch.Tensor) -> float:
    """By the matrix library, which is several times as quick as torch's own `norm`."""
    values = tensor.reshape(-1).float()
    return math.sqrt(sum(float(part.dot(part)) for part in values.split(1 << 24)))
