"""Samples with their targets, in memory or mapped from disk."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Iterator

import numpy as np
from numpy.typing import NDArray

CHUNK_BYTES = 4_000_000
_PAGE_BYTES = 4096
# Up to this size, data is handled whole.
BLOCK_BYTES = 64_000_000


@dataclass(frozen=True)
class Dataset:
    # uint8 (pixels, scaled to [0, 1] for the model), float32, or int32 (tokens, padded with -1)
    x: NDArray[Any]
    # int64 class numbers, or float32 of shape (samples, outputs). Tokens have zeros.
    y: NDArray[Any]

    def __len__(self) -> int:
        return len(self.y)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.x.shape[1:])

    @property
    def row_bytes(self) -> int:
        return int(math.prod(self.shape) * self.x.itemsize + math.prod(self.y.shape[1:]) * self.y.itemsize)

    @property
    def nbytes(self) -> int:
        return len(self) * self.row_bytes

    def take(self, rows: NDArray[Any] | slice) -> Dataset:
        return Dataset(np.asarray(self.x[rows]), np.asarray(self.y[rows]))

    def chunks(self) -> Iterator[Dataset]:
        step = max(1, CHUNK_BYTES // self.row_bytes)
        return (self.take(slice(start, start + step)) for start in range(0, len(self), step))


class Deal:
    """Shares the rows of a data set out at random, as cards are, with no list of them all in memory."""

    def __init__(self, data: Dataset, hands: int, seed: int) -> None:
        self._rows, self._hands = len(data), hands
        # Short rows of a large file go in runs, or each hand would read all of the disk's pages.
        wanted = _PAGE_BYTES // data.row_bytes if data.nbytes > BLOCK_BYTES else 1
        self._run = max(1, min(wanted, len(data) // hands))
        turns = math.ceil(len(data) / (self._run * hands))
        # Each turn starts at another hand, so that labels which repeat in a cycle still spread.
        self._first = np.random.default_rng(seed).integers(hands, size=turns)

    def rows(self, hand: int) -> NDArray[np.int64]:
        runs = np.arange(len(self._first)) * self._hands + (self._first + hand) % self._hands
        rows: NDArray[np.int64] = (runs[:, None] * self._run + np.arange(self._run)).ravel()
        return rows[rows < self._rows]
