"""The codec `lowrank`: a matrix as scale * left.T @ (weights * right), all three of small integers.

A tensor of more dimensions counts as a matrix with one row for each index of its first.
"""

from __future__ import annotations

import struct

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from potluck.codecs.payload import pack, split_head, unpack
from potluck.errors import MalformedError
from potluck.models.layout import Entry

_HEAD = struct.Struct("<fH")  # the scale, and the rank
_EXACT = 1 << 24  # float32 holds every whole number below this
MAX_RANK = 1024  # 127 * 127 * 1024 is still below _EXACT
_BLOCK = 3000  # values that share a code table
# What one more bit is worth in squared error, over step ** 2, for a uniform quantiser: ln(2) / 6.
_ERROR_PER_BIT = 0.1155


class Spectrum:
    """The strongest singular vectors of a tensor, by randomised SVD (Halko et al., 2011).

    `step` is the rounding step in the tensor's own units. Using one step for every vector of every
    tensor spends each bit where it removes the most error: strong directions get many levels, weak
    ones few, and those that are not worth their bits are left out.
    """

    def __init__(self, tensor: Tensor, max_rank: int, generator: torch.Generator) -> None:
        matrix = tensor.reshape(len(tensor), -1)
        self._sides = np.array(matrix.shape, np.float64)
        width = min(max_rank, MAX_RANK, *matrix.shape)
        basis = torch.linalg.qr(matrix @ torch.randn(matrix.shape[1], width, generator=generator)).Q
        for _ in range(2):
            basis = torch.linalg.qr(matrix @ torch.linalg.qr(matrix.T @ basis).Q).Q
        projected = (basis.T @ matrix).double()
        squares, rotation = torch.linalg.eigh(projected @ projected.T)
        rotation = rotation.flip(1)
        self._strengths = squares.flip(0).clamp(min=0).sqrt()
        self._left = (basis.double() @ rotation).T  # unit rows
        self._right = rotation.T @ projected  # rows as long as their strengths

    @property
    def strongest(self) -> float:
        return float(self._strengths[0])

    def bits(self, step: float) -> NDArray[np.float64]:
        """The estimated cost of each direction that is worth sending."""
        energy = (self._strengths.numpy() / step) ** 2
        per_value = np.clip(0.5 * np.log2(1 + 17.1 * energy[:, None] / self._sides), 0.0, 7.0)
        bits: NDArray[np.float64] = per_value @ self._sides
        worthwhile = energy > self._sides.sum() / 12 + _ERROR_PER_BIT * bits
        # One direction always goes, so that no layer waits for ever behind larger ones.
        return bits[: max(1, int(worthwhile.sum()))]

    def encode(self, step: float) -> bytes:
        rank = len(self.bits(step))
        step = min(step, 1.5 * self.strongest / float(self._sides.max()) ** 0.5)
        directions = self._left[:rank]
        left_steps = torch.maximum(step / self._strengths[:rank], directions.abs().amax(1) / 127)
        left = (directions / left_steps[:, None]).round()

        # Fitting the right factor to the left one as rounded wins back part of the rounding error.
        gram = left @ left.T + 1e-6 * torch.eye(rank)
        fitted = torch.linalg.solve(gram, left @ self._left.T) @ self._right
        right_steps = torch.maximum(step / left.norm(dim=1).clamp(min=1), fitted.abs().amax(1) / 127)
        for heaviest in (120, 30, 8, 1):
            scale = float(right_steps.max()) / heaviest
            weights = (right_steps / scale).round().clamp(min=1)
            right = (fitted / (scale * weights[:, None])).round().clamp(-127, 127)
            if _largest_sum(weights, left, right) < _EXACT:
                break
        blocks = [weights, *_blocks(left), *_blocks(right)]
        return _HEAD.pack(scale, rank) + pack(*(block.to(torch.int8).numpy() for block in blocks))


def decode(payload: bytes, entry: Entry) -> Tensor:
    (scale, rank), frame = split_head(_HEAD, payload)
    if len(entry.shape) < 2 or not entry.size:
        raise MalformedError("it is not a matrix")
    rows, columns = entry.shape[0], entry.size // entry.shape[0]
    if not 0 < rank <= min(rows, columns, MAX_RANK):
        raise MalformedError(f"its rank is {rank}")
    integers = torch.from_numpy(unpack(frame, rank * (1 + rows + columns)).view(np.int8).astype(np.float32))
    weights, left, right = (
        part.reshape(rank, -1) for part in integers.split([rank, rank * rows, rank * columns])
    )
    if _largest_sum(weights.reshape(-1), left, right) >= _EXACT:
        raise MalformedError("its factors are too large to multiply exactly")
    # Every partial sum is exact, so the order in which a matrix library adds them changes no bit.
    return torch.mm(left.T, weights * right).mul_(scale).reshape(entry.shape)


def _largest_sum(weights: Tensor, left: Tensor, right: Tensor) -> float:
    return float((weights.abs().double() * left.abs().amax(1) * right.abs().amax(1)).sum())


def _blocks(factor: Tensor) -> tuple[Tensor, ...]:
    blocks: tuple[Tensor, ...] = factor.split(max(1, _BLOCK // factor.shape[1]))
    return blocks
