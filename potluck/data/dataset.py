"""Labelled samples in memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Sequence

import numpy as np
from numpy.typing import NDArray

from potluck.errors import PotluckError
from potluck.job.spec import MAX_CLASSES


@dataclass(frozen=True)
class Dataset:
    x: NDArray[Any]  # uint8 (pixels, scaled to [0, 1] for the model) or float32
    y: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.y)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.x.shape[1:])

    @property
    def classes(self) -> int:
        return int(self.y.max()) + 1

    def take(self, rows: NDArray[Any]) -> Dataset:
        return Dataset(self.x[rows], self.y[rows])

    def hold_out(self, share: float, seed: int) -> tuple[Dataset, Dataset]:
        """The rest, and the held-out part. A sample stays on its side when more are appended."""
        held = np.random.default_rng(seed).random(len(self)) < share
        held[0] = False  # something is always left to train on
        return self.take(~held), self.take(held)

    @classmethod
    def joined(cls, parts: Sequence[Dataset]) -> Dataset:
        return cls(np.concatenate([part.x for part in parts]), np.concatenate([part.y for part in parts]))

    @classmethod
    def checked(cls, x: NDArray[Any], y: NDArray[Any]) -> Dataset:
        if y.ndim == 2 and y.shape[1] == 1:
            y = y[:, 0]
        if y.ndim != 1:
            raise PotluckError(f"y has shape {list(y.shape)}. Give one class number for each sample.")
        if x.ndim == 0 or len(x) != len(y):
            raise PotluckError(
                f"x has shape {list(x.shape)} but there are {len(y)} labels. They must pair up."
            )
        if not x.size:
            raise PotluckError("it holds no samples.")
        return cls(_samples(x[:, None] if x.ndim == 1 else x), _labels(y))


def _samples(x: NDArray[Any]) -> NDArray[Any]:
    if x.dtype.kind not in "biuf":
        raise PotluckError(f"x holds {x.dtype.name}. Convert it to numbers.")
    if x.dtype == np.uint8:
        return np.ascontiguousarray(x)
    with np.errstate(over="ignore"):
        x = np.ascontiguousarray(x, np.float32)
    finite = np.isfinite(x).reshape(len(x), -1).all(axis=1)
    if not finite.all():
        raise PotluckError(f"x[{np.argmin(finite)}] holds NaN or infinity. Remove or fill such samples.")
    return x


def _labels(y: NDArray[Any]) -> NDArray[np.int64]:
    if y.dtype.kind not in "biuf":
        raise PotluckError(f"y holds {y.dtype.name}. Number the classes from 0.")
    values = y.astype(np.float64)
    good = (values >= 0) & (values < MAX_CLASSES) & (values == np.floor(values))
    if not good.all():
        row = np.argmin(good)
        raise PotluckError(f"y[{row}] is {y[row]}. Labels are whole numbers from 0 to {MAX_CLASSES - 1:,}.")
    return y.astype(np.int64)
