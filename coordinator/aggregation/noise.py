"""Gaussian noise from the system's cryptographic generator."""

import os
from collections.abc import Iterable

import numpy as np
import torch

_AT_ONCE = 1 << 20


def add_noise(tensors: Iterable[torch.Tensor], spread: float) -> None:
    """It is drawn and added in float64, which a float32 tensor then rounds once."""
    for tensor in tensors:
        for part in tensor.view(-1).split(_AT_ONCE):
            bits = np.frombuffer(os.urandom(8 * len(part)), np.uint64) >> 12
            part.copy_(part.double() + spread * torch.special.ndtri(torch.from_numpy((bits + 0.5) / 2**52)))
