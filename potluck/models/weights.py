"""Named tensors at rest, and their hash."""

from __future__ import annotations

import hashlib
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from potluck.errors import MalformedError, first_line
from potluck.models.layout import Weights, dtype_name

# One key only: safetensors writes several in no fixed order, and equal weights should give equal blobs.
_FORMAT = {"potluck": "1"}


def dump_weights(weights: Weights) -> bytes:
    return safetensors.torch.save(weights, metadata=_FORMAT)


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
    """This is part of the protocol."""
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name} {dtype_name(tensor.dtype)} {','.join(map(str, tensor.shape))}\n".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.digest()
