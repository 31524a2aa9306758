"""The codec `topk`: where the largest values are, their signs, and one shared magnitude.

This is sparse ternary compression (Sattler et al., 2019).
"""

from __future__ import annotations

import math
import struct

import numpy as np
import torch
from torch import Tensor

from potluck.codecs.payload import pack, split_head, unpack
from potluck.errors import MalformedError
from potluck.models.layout import Entry

_HEAD = struct.Struct("<fI")  # the magnitude, and how many values are kept
_SAMPLE = 1 << 16


def share_for(bits_per_value: float) -> float:
    """The share of a tensor's values that can be kept for that many bits on each of them."""
    share = 0.01
    for _ in range(8):  # a kept value costs its sign and a geometric gap
        share = min(0.5, bits_per_value / (math.log2(1 / share) + 2.8))
    return share


def encode(tensor: Tensor, share: float, generator: torch.Generator) -> bytes:
    values = tensor.reshape(-1)
    magnitudes = sample = values.abs()
    if len(values) > _SAMPLE:  # far quicker than ranking them all
        sample = magnitudes[torch.randint(len(values), (_SAMPLE,), generator=generator)]
    threshold = sample.topk(math.ceil(share * len(sample))).values[-1]
    positions = (magnitudes >= threshold if threshold > 0 else magnitudes > 0).nonzero().reshape(-1)
    gaps = np.diff(positions.numpy(), prepend=0).astype("<u4")
    planes = gaps.view(np.uint8).reshape(-1, 4).T
    signs = np.packbits((values[positions] < 0).numpy())
    return _HEAD.pack(float(magnitudes[positions].mean()), len(positions)) + pack(*planes, signs)


def decode(payload: bytes, entry: Entry) -> Tensor:
    (magnitude, kept), frame = split_head(_HEAD, payload)
    if not 0 < kept <= entry.size:
        raise MalformedError(f"it keeps {kept} of {entry.size} values")
    content = unpack(frame, 4 * kept + (kept + 7) // 8)
    gaps = np.ascontiguousarray(content[: 4 * kept].reshape(4, kept).T).view("<u4").reshape(-1)
    positions = np.cumsum(gaps, dtype=np.uint64)
    if positions[-1] >= entry.size:
        raise MalformedError("a position lies outside the tensor")
    values = np.zeros(entry.size, np.float32)
    values[positions] = np.where(np.unpackbits(content[4 * kept :], count=kept), -magnitude, magnitude)
    return torch.from_numpy(values).reshape(entry.shape)
