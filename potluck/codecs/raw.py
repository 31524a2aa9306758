"""The codec `none`: a tensor's own little-endian bytes."""

from __future__ import annotations

import torch
from torch import Tensor

from potluck.errors import MalformedError
from potluck.models.layout import Entry
from potluck.tensor_bytes import bytes_of


def encode(tensor: Tensor) -> bytes:
    return bytes(bytes_of(tensor.contiguous()))


def decode(payload: bytes, entry: Entry) -> Tensor:
    if len(payload) != entry.size * entry.dtype.itemsize:
        raise MalformedError("its decoded size does not match its shape")
    if not payload:
        return torch.empty(entry.shape, dtype=entry.dtype)
    if entry.dtype == torch.bool:
        return torch.frombuffer(bytearray(payload), dtype=torch.uint8).reshape(entry.shape) != 0
    return torch.frombuffer(bytearray(payload), dtype=entry.dtype).reshape(entry.shape)
