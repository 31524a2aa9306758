"""What scores are made from. Counts add up over batches and devices, which scores do not."""

from __future__ import annotations

from typing import Any, Dict, NamedTuple

import numpy as np
import safetensors.numpy
import zstandard
from numpy.typing import NDArray

from potluck.errors import MalformedError

# Past this many bins a histogram's get twice as wide, which bounds what a device sends.
_MOST_BINS = 20_000
_BITS, _LARGEST_LOG_ODDS = 28, 64.0
_LARGEST_PACKED = 64_000_000


class Tally(NamedTuple):
    """Sums by key. Only a histogram has a `shift`: so many low bits of its keys are not used."""

    keys: NDArray[np.int64]
    values: NDArray[np.float64]
    shift: int | None = None

    @classmethod
    def of(cls, keys: NDArray[Any], values: NDArray[Any] | None = None, shift: int | None = None) -> Tally:
        while True:
            distinct, places = np.unique(keys >> (shift or 0) << (shift or 0), return_inverse=True)
            keys, values = (
                distinct.astype(np.int64),
                np.bincount(places.ravel(), values, len(distinct)).astype(np.float64),
            )
            if shift is None or len(keys) <= _MOST_BINS or shift >= _BITS:
                return cls(keys, values, shift)
            shift += 1

    @classmethod
    def sums(cls, values: Any) -> Tally:
        values = np.asarray(values, np.float64).ravel()
        return cls(np.arange(len(values)), values)

    @classmethod
    def histogram(cls, log_odds: NDArray[Any], positive: NDArray[Any]) -> Tally:
        """Both have a column for each class."""
        place = (
            np.nan_to_num(log_odds).clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS) / _LARGEST_LOG_ODDS + 1
        ) / 2
        groups = 2 * np.arange(log_odds.shape[1]) + positive.astype(np.int64)
        return cls.of(groups << _BITS | (place * (2**_BITS - 1)).astype(np.int64), shift=0)

    @classmethod
    def grid(cls, keys: NDArray[Any], shift: int | None = None) -> Tally:
        return cls(np.unique(keys).astype(np.int64), np.zeros(len(np.unique(keys))), shift)

    @classmethod
    def histogram_grid(cls, columns: int, chance: float = 0.0) -> Tally:
        """Its bins are narrowest about the log-odds of `chance`, where a weak model's all lie."""
        edges = chance + 0.5 * np.sinh(np.linspace(-4.4, 4.4, min(512, max(64, 1024 // columns)) - 1))
        places = np.append(0, (edges / _LARGEST_LOG_ODDS + 1) / 2 * (2**_BITS - 1)).astype(np.int64)
        return cls.grid(np.arange(2 * columns)[:, None] << _BITS | places, shift=0)

    def on(self, grid: Tally) -> NDArray[np.float64]:
        """Each value goes to the last of the grid's keys that is not past its own."""
        places = np.searchsorted(grid.keys, self.keys, "right") - 1
        return np.bincount(places, self.values, len(grid.keys)).astype(np.float64)

    def plus(self, other: Tally) -> Tally:
        shift = None if self.shift is None else max(self.shift, other.shift or 0)
        return self.of(
            np.concatenate([self.keys, other.keys]), np.concatenate([self.values, other.values]), shift
        )

    def dense(self, size: int) -> NDArray[np.float64]:
        return np.bincount(self.keys[self.keys < size], self.values[self.keys < size], size).astype(
            np.float64
        )

    def auc(self, tie: float = 0.5) -> float | None:
        """The mean over the classes that have both positives and negatives."""
        areas, classes = [], self.keys >> (_BITS + 1)
        for rows in np.split(np.arange(len(classes)), np.flatnonzero(np.diff(classes)) + 1):
            positive = (self.keys[rows] >> _BITS & 1).astype(bool)
            bins, counts = self.keys[rows] & (2**_BITS - 1), self.values[rows]
            if counts[positive].sum() > 0 < counts[~positive].sum():
                below = np.concatenate([[0], np.cumsum(counts[~positive])])
                lower = below[np.searchsorted(bins[~positive], bins[positive], "left")]
                beaten = lower + tie * (
                    below[np.searchsorted(bins[~positive], bins[positive], "right")] - lower
                )
                areas.append((beaten * counts[positive]).sum() / (below[-1] * counts[positive].sum()))
        return float(np.mean(areas)) if areas else None


Counts = Dict[str, Tally]


def add_counts(one: Counts, other: Counts) -> Counts:
    return {**one, **{name: one[name].plus(tally) if name in one else tally for name, tally in other.items()}}


def pack_counts(counts: Counts) -> bytes:
    arrays = {}
    for name, (keys, values, shift) in counts.items():
        arrays[f"{name}/steps"], arrays[f"{name}/values"] = np.diff(keys >> (shift or 0), prepend=0), values
        arrays[f"{name}/shift"] = np.array([-1 if shift is None else shift])
    return zstandard.compress(safetensors.numpy.save(arrays), 9) if arrays else b""


def unpack_counts(content: bytes) -> Counts:
    if not content:
        return {}
    try:
        if not 0 < zstandard.frame_content_size(content) <= _LARGEST_PACKED:
            raise ValueError
        arrays, counts = safetensors.numpy.load(zstandard.decompress(content)), {}
        for name in {key.partition("/")[0] for key in arrays}:
            steps, values, (shift,) = (arrays[f"{name}/{part}"] for part in ("steps", "values", "shift"))
            keys, values = np.cumsum(steps.astype(np.int64)) << max(0, int(shift)), values.astype(np.float64)
            if not (keys.shape == values.shape and shift <= _BITS and (keys >= 0).all()):
                raise ValueError
            counts[name] = Tally.of(keys, values, None if shift < 0 else int(shift))
        return counts
    except (zstandard.ZstdError, safetensors.SafetensorError, ValueError, KeyError, TypeError, OverflowError):
        raise MalformedError("its scores' counts are damaged") from None
