"""The codec `lowrank`: a matrix as scale * left.T @ (weights * right), all three of small integers.

A tensor of more dimensions counts as a matrix with one row for each index of its first.
"""

from __future__ import annotations

import struct
from typing import NamedTuple, Sequence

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
_LARGEST_SCALE = 1e25  # beyond it, factors of zero would measure as nothing and still overflow in a sum
_SAMPLED = 6  # columns for each direction that is looked for
_CACHED_VALUES, _FEWEST_ROWS = 150_000, 32
_BLOCK = 3000  # values that share a code table
# What one more bit is worth in squared error, over step ** 2, for a uniform quantiser: ln(2) / 6.
_ERROR_PER_BIT = 0.1155


class Spectrum:
    """The strongest singular vectors of a tensor, by randomised SVD (Halko et al., 2011), in three passes.

    `step` is the rounding step in the tensor's own units. Using one step for every vector of every
    tensor spends each bit where it removes the most error: strong directions get many levels, weak
    ones few, and those that are not worth their bits are left out.
    """

    def __init__(self, tensor: Tensor, max_rank: int, generator: torch.Generator) -> None:
        matrix = tensor.reshape(len(tensor), -1)
        self._sides = np.array(matrix.shape, np.float64)
        width = min(max_rank, MAX_RANK, *matrix.shape)
        basis = _orthonormal(_sketch(matrix, width, generator))
        basis = _orthonormal((_levelled(basis.T @ matrix)[0] @ matrix.T).T)
        self._projected, unit = _levelled(basis.T @ matrix)
        squares, rotation = torch.linalg.eigh((self._projected @ self._projected.T).double())
        rotation = rotation.flip(1)
        self._strengths = squares.flip(0).clamp(min=0).sqrt() * unit
        # For each direction its strength, and the two sides of its matrix.
        self.directions = np.column_stack([self._strengths.numpy(), np.tile(self._sides, (width, 1))])
        self._left = (basis.double() @ rotation).T  # unit rows
        self._turn = rotation.T * unit  # times the projection: rows as long as their strengths

    @property
    def strongest(self) -> float:
        return float(self._strengths[0])

    def encode(self, step: float) -> bytes:
        # One direction always goes, so that no layer waits for ever behind larger ones.
        rank = max(1, int(costs(self.directions, step)[1].sum()))
        step = min(step, 1.5 * self.strongest / float(self._sides.max()) ** 0.5)
        directions = self._left[:rank]
        left_steps = torch.maximum(step / self._strengths[:rank], directions.abs().amax(1) / 127)
        left = (directions / left_steps[:, None]).round()

        # Fitting the right factor to the left one as rounded wins back part of the rounding error.
        gram = left @ left.T + 1e-6 * torch.eye(rank)
        fitted = (torch.linalg.solve(gram, left @ self._left.T) @ self._turn).float() @ self._projected
        right_steps = torch.maximum(step / left.norm(dim=1).clamp(min=1), fitted.abs().amax(1) / 127)
        for heaviest in (120, 30, 8, 1):
            scale = float(right_steps.max()) / heaviest
            weights = (right_steps / scale).round().clamp(min=1)
            right = (fitted / (scale * weights[:, None]).float()).round_().clamp_(-127, 127)
            if _largest_sum(weights, left, right) < _EXACT:
                break
        blocks = [weights, *_blocks(left), *_blocks(right)]
        return _HEAD.pack(scale, rank) + pack(*(block.to(torch.int8).numpy() for block in blocks))


def costs(directions: NDArray[np.float64], step: float) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The estimated bits of each direction, and whether it is worth them."""
    energy, sides = (directions[:, :1] / step) ** 2, directions[:, 1:]
    bits = (np.minimum(0.5 * np.log2(1 + 17.1 * energy / sides), 7.0) * sides).sum(1)
    return bits, energy[:, 0] > sides.sum(1) / 12 + _ERROR_PER_BIT * bits


def _sketch(matrix: Tensor, width: int, generator: torch.Generator) -> Tensor:
    """Random mixtures of a sample of the columns. What it misses, the pass over them all finds."""
    sample = torch.randperm(matrix.shape[1], generator=generator)[: _SAMPLED * width]
    matrix = matrix.index_select(1, sample.sort().values)
    sketch = _levelled(matrix @ torch.randn(matrix.shape[1], width, generator=generator))[0]
    # A sample of zeros must not lead to a basis that the whole matrix is orthogonal to.
    return sketch.add_(torch.randn(sketch.shape, generator=generator), alpha=1e-4)


def _orthonormal(columns: Tensor) -> Tensor:
    basis: Tensor = torch.linalg.qr(columns).Q
    return basis


def _levelled(values: Tensor) -> tuple[Tensor, float]:
    """Divided in place by the largest, so that their products stay within the range of float32."""
    lowest, highest = values.aminmax()
    unit = max(-float(lowest), float(highest)) or 1.0
    return values.div_(unit), unit


class Factors(NamedTuple):
    """A decoded tensor that is not yet multiplied out. The weights are in `right`."""

    left: Tensor
    right: Tensor
    scale: float
    shape: tuple[int, ...]

    def values(self) -> Tensor:
        # Every partial sum is exact, so the order in which a matrix library adds them changes no bit.
        return torch.mm(self.left.T, self.right).mul_(self.scale).reshape(self.shape)

    def add_exactly(self, target: Tensor) -> None:
        """Adds `values`, a few rows at a time, so that they stay in the processor's cache."""
        height = max(_FEWEST_ROWS, _CACHED_VALUES // self.right.size(1))
        for rows, left in zip(target.view(len(target), -1).split(height), self.left.T.split(height)):
            rows.add_(torch.mm(left, self.right).mul_(self.scale))

    def add_to(self, target: Tensor, alpha: float) -> None:
        """In one pass, and with rounding that may differ between machines: not for replicas."""
        target.view(len(target), -1).addmm_(self.left.T, self.right, alpha=alpha * self.scale)

    def norm(self) -> float:
        """Allows for the rounding in `add_to`, so that huge terms which cancel cannot pass as nothing."""
        left, right = self.left.double(), self.right.double()
        products = (left @ left.T) * (right @ right.T)
        rounding = len(left) * products.diagonal().sqrt().sum() / _EXACT
        return float(((products.sum().clamp(min=0).sqrt() + rounding) * abs(self.scale)).float())


def add_together(target: Tensor, terms: Sequence[tuple[Factors, float]]) -> None:
    """As `add_to` for each, in one pass over the target."""
    left = torch.cat([factors.left * (alpha * factors.scale) for factors, alpha in terms])
    target.view(len(target), -1).addmm_(left.T, torch.cat([factors.right for factors, _ in terms]))


def decode(payload: bytes, entry: Entry) -> Factors:
    (scale, rank), frame = split_head(_HEAD, payload)
    if len(entry.shape) < 2 or not entry.size:
        raise MalformedError("it is not a matrix")
    if abs(scale) > _LARGEST_SCALE:
        raise MalformedError("its scale is too large")
    rows, columns = entry.shape[0], entry.size // entry.shape[0]
    if not 0 < rank <= min(rows, columns, MAX_RANK):
        raise MalformedError(f"its rank is {rank}")
    integers = torch.from_numpy(unpack(frame, rank * (1 + rows + columns)).view(np.int8).astype(np.float32))
    weights, left, right = (
        part.reshape(rank, -1) for part in integers.split([rank, rank * rows, rank * columns])
    )
    if _largest_sum(weights.reshape(-1), left, right) >= _EXACT:
        raise MalformedError("its factors are too large to multiply exactly")
    return Factors(left, right.mul_(weights), scale, entry.shape)


def _largest_sum(weights: Tensor, left: Tensor, right: Tensor) -> float:
    return float((weights.abs().double() * left.abs().amax(1) * right.abs().amax(1)).sum())


def _blocks(factor: Tensor) -> tuple[Tensor, ...]:
    blocks: tuple[Tensor, ...] = factor.split(max(1, _BLOCK // factor.shape[1]))
    return blocks
