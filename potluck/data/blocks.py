"""Data as a few large blocks, of which one at a time is in memory."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Callable, Sequence

import numpy as np

from potluck.data.dataset import BLOCK_BYTES, Dataset, Deal
from potluck.data.shards import read_shard


class Blocks:
    """Each block is a fair sample of the whole, so shuffling within blocks is enough."""

    def __init__(
        self, sizes: Sequence[int], load: Callable[[int], Dataset], whole: Dataset | None = None
    ) -> None:
        """`whole` is there if any rows can be read at once."""
        self.sizes, self._load, self.whole = list(sizes), load, whole
        self._loaded: tuple[int, Dataset] | None = None

    def __len__(self) -> int:
        return sum(self.sizes)

    def block(self, number: int) -> Dataset:
        if self._loaded is None or self._loaded[0] != number:
            self._loaded = None
            self._loaded = number, self._load(number)
        return self._loaded[1]

    @classmethod
    def of(cls, data: Dataset) -> Blocks:
        number = min(len(data), math.ceil(data.nbytes / BLOCK_BYTES))
        deal = Deal(data, max(1, number), seed=0)
        return cls(
            [len(deal.rows(hand)) for hand in range(number)], lambda hand: data.take(deal.rows(hand)), data
        )

    @classmethod
    def of_shards(
        cls, paths: Sequence[Path], samples: Sequence[int], read: Callable[[Path], Dataset] = read_shard
    ) -> Blocks:
        first = read(paths[0])
        number = min(len(paths), math.ceil(sum(samples) * first.row_bytes / BLOCK_BYTES))
        groups = [group.tolist() for group in np.array_split(np.arange(len(paths)), number)]
        sizes = [sum(samples[shard] for shard in group) for group in groups]
        forms = [(array.shape[1:], array.dtype) for array in (first.x, first.y)]

        def load(block: int) -> Dataset:
            x, y = (np.empty((sizes[block], *shape), dtype) for shape, dtype in forms)
            start = 0
            for shard in groups[block]:
                part, end = read(paths[shard]), start + samples[shard]
                x[start:end], y[start:end], start = part.x, part.y, end
            return Dataset(x, y)

        return cls(sizes, load)
