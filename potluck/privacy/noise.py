"""Gaussian noise and Poisson samples, from the system's cryptographic generator."""

from __future__ import annotations

import math
import os
from typing import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

_AT_ONCE = 1 << 20


def add_noise(tensors: Iterable[torch.Tensor], spread: float) -> None:
    """It is drawn and added in float64, which a float32 tensor then rounds once."""
    for tensor in tensors:
        for part in tensor.view(-1).split(_AT_ONCE):
            noise = spread * torch.special.ndtri(torch.from_numpy(_uniform(len(part))))
            part.copy_(part.cpu().double() + noise)


def poisson_sample(size: int, rate: float) -> NDArray[np.int64]:
    """Each of `size` rows is in it by its own chance. Drawing the gaps takes no pass over all of them."""
    if rate >= 1:
        return np.arange(size)
    rows = np.array([-1])
    while rows[-1] < size:
        gaps = np.log(_uniform(math.ceil(size * rate) + 16)) // math.log1p(-rate) + 1
        rows = np.concatenate([rows, rows[-1] + gaps.astype(np.int64).cumsum()])
    return rows[(rows >= 0) & (rows < size)]


def _uniform(length: int) -> NDArray[np.float64]:
    """Never 0 or 1."""
    return ((np.frombuffer(os.urandom(8 * length), np.uint64) >> 12) + 0.5) / 2**52
