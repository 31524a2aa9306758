"""The codec `rows`: low-rank factors of a matrix's few changed rows, as an embedding table has them."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from potluck.codecs import lowrank
from potluck.codecs.payload import pack, split_head, unpack
from potluck.errors import MalformedError
from potluck.models.layout import Entry

_HEAD = struct.Struct("<I")
_FEWEST_ROWS, _MOST_CHANGED = 1024, 0.5


class Rows(NamedTuple):
    places: Tensor
    factors: lowrank.Factors
    shape: tuple[int, ...]

    def values(self) -> Tensor:
        return torch.zeros(self.shape).index_copy_(0, self.places, self.factors.values())

    def add_to(self, total: Tensor, alpha: float) -> None:
        total.index_add_(0, self.places, self.factors.values(), alpha=alpha)

    def norm(self) -> float:
        return self.factors.norm()


def changed_rows(tensor: Tensor) -> Tensor | None:
    """Which have changed, if few enough have."""
    if (
        tensor.dim() != 2
        or len(tensor) < _FEWEST_ROWS
        or bool(tensor[:, 0].count_nonzero() > _MOST_CHANGED * len(tensor))
    ):
        return None
    changed = (tensor != 0).any(1)
    return changed if 1 < int(changed.sum()) <= _MOST_CHANGED * len(tensor) else None


def encode_places(changed: Tensor) -> bytes:
    """The factors' payload follows this."""
    places = pack(np.packbits(changed.numpy()))
    return _HEAD.pack(len(places)) + places


def decode(payload: bytes, entry: Entry) -> Rows:
    (length,), rest = split_head(_HEAD, payload)
    if len(entry.shape) != 2:
        raise MalformedError("it is no matrix")
    changed = np.unpackbits(unpack(rest[:length], (entry.shape[0] + 7) // 8), count=entry.shape[0])
    if not len(places := torch.from_numpy(np.flatnonzero(changed))):
        raise MalformedError("it names no row")
    part = entry.model_copy(update={"shape": (len(places), entry.shape[1])})
    return Rows(places, lowrank.decode(rest[length:], part), entry.shape)
