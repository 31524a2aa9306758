"""Collects samples in nameless files, so that their number does not show in memory."""

from __future__ import annotations

import contextlib
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from potluck.data.dataset import Dataset
from potluck.errors import PotluckError
from potluck.files import naming


class _Column:
    def __init__(self, folder: Path | None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._folder = Path(folder or tempfile.gettempdir())
        self.sample: NDArray[Any] | None = None
        self._rows = 0

    def add(self, rows: NDArray[Any]) -> None:
        if self.sample is None:
            self.sample = np.empty((0, *rows.shape[1:]), rows.dtype)
        elif (rows.shape[1:], rows.dtype) != (self.sample.shape[1:], self.sample.dtype):
            raise PotluckError(
                f"it has {rows.dtype} of shape {list(rows.shape[1:])} after {self.sample.dtype} of shape "
                f"{list(self.sample.shape[1:])}. Prepare all samples alike."
            )
        with naming(self._folder):
            self._file.write(rows.tobytes())
            self._file.flush()
        self._rows += len(rows)

    def mapped(self) -> NDArray[Any]:
        assert self.sample is not None
        shape = (self._rows, *self.sample.shape[1:])
        if 0 in shape:
            return np.empty(shape, self.sample.dtype)
        return np.memmap(self._file, self.sample.dtype, "r+", shape=shape)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a write that failed is tried again here
            self._file.close()


class Spool:
    """The data that it gives outlives it."""

    def __init__(self, folder: Path | None) -> None:
        self._x, self._y = _Column(folder), _Column(folder)

    def __enter__(self) -> Spool:
        return self

    def __exit__(self, *_error: object) -> None:
        self._x.close()
        self._y.close()

    def add(self, part: Dataset) -> None:
        self._x.add(part.x)
        self._y.add(part.y)

    def data(self) -> Dataset:
        if self._x.sample is None:
            raise PotluckError("it holds no samples.")
        return Dataset(self._x.mapped(), self._y.mapped())


def hold_out(data: Dataset, share: float, seed: int, folder: Path | None = None) -> tuple[Dataset, Dataset]:
    """The rest, and the held-out part. A sample's values decide, so it keeps its side as data grows."""
    with Spool(folder) as rest, Spool(folder) as held:
        for chunk in data.chunks():
            rows = np.ascontiguousarray(chunk.x).reshape(len(chunk), -1)
            sums = np.fromiter((zlib.crc32(row, seed % 2**32) for row in rows), np.uint64, len(rows))
            # A CRC is linear in its input. Multiplying by 2^64 over the golden ratio hides that.
            chosen = (sums * np.uint64(0x9E3779B97F4A7C15)) / 2.0**64 < share
            rest.add(chunk.take(~chosen))
            held.add(chunk.take(chosen))
        kept, scored = rest.data(), held.data()
    return (kept, scored) if len(kept) else (scored, kept)  # something is always left to train on
