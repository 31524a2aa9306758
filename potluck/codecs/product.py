"""The codec `product`: a matrix as left.T @ right, both of float32.

Machines may round it differently, so it holds the mean of a secure round, and never moves a replica.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from potluck.codecs.lowrank import MAX_RANK, Factors
from potluck.errors import MalformedError
from potluck.models.layout import Entry


def encode(left: Tensor, right: Tensor) -> bytes:
    return bytes(torch.cat([left, right], 1).numpy().tobytes())


def decode(payload: bytes, entry: Entry) -> Factors:
    if len(entry.shape) < 2 or not entry.size:
        raise MalformedError("it is not a matrix")
    sides = [entry.shape[0], entry.size // entry.shape[0]]
    rank, rest = divmod(len(payload), 4 * sum(sides))
    if rest or not 0 < rank <= MAX_RANK:
        raise MalformedError("its decoded size does not match its shape")
    left, right = torch.from_numpy(np.frombuffer(payload, np.float32).reshape(rank, -1).copy()).split(
        sides, 1
    )
    return Factors(left, right, 1.0, entry.shape)
