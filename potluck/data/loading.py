"""Reads data of any format, and says what it holds."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import List, Optional, Sequence, Tuple

import numpy as np
from pydantic import BaseModel

from potluck.data.archives import files_in
from potluck.data.dataset import Dataset
from potluck.data.formats import read_parts
from potluck.data.labels import Labels
from potluck.data.reading import Kind, Reading
from potluck.data.spool import Spool
from potluck.errors import PotluckError
from potluck.text import printable
from potluck.units import count


class Facts(BaseModel):
    kind: Kind = "arrays"
    samples: int
    shape: Tuple[int, ...]
    # One more than the highest class number, or the number of values that a regression aims at.
    classes: int
    regression: bool = False
    class_names: Optional[List[str]] = None
    label: Optional[str] = None
    columns: Optional[List[str]] = None
    pixels: bool = False
    skipped: int = 0
    first_skipped: str = ""
    resized: int = 0

    @property
    def notice(self) -> str | None:
        return (
            f"skipped {count(self.skipped, 'image')}, such as {self.first_skipped}" if self.skipped else None
        )


def load(paths: Sequence[Path], reading: Reading | None = None) -> tuple[Dataset, Facts]:
    reading = reading or Reading()
    labels, read, source = Labels(reading), False, printable(paths[0].name)
    with Spool(reading.scratch) as spool:
        parts = read_parts(paths, reading)
        for part in parts:
            if len(part.x):
                try:
                    y = np.asarray(part.y) if reading.kind == "text" else labels.encode(part.y)
                    spool.add(Dataset(np.empty((len(y), 0)) if reading.survey else part.x, y))
                except PotluckError as error:
                    raise error.at(source) from None
                read, sample = True, part.x[0]
        if not read:
            raise PotluckError(f"{source}: it holds no samples.")
        data = spool.data()
    names, regression = None, data.y.ndim == 2
    if reading.kind != "text" and not regression:
        try:
            final, names = labels.settle()
        except PotluckError as error:
            raise error.at(source) from None
        for chunk in data.chunks():
            chunk.y[:] = final[chunk.y]
    shape = sample.shape
    if reading.survey and reading.kind == "images" and reading.size:
        shape = (3, *reading.size)
    elif reading.survey and reading.kind == "table":
        shape = (reading.width or len(reading.columns or ()),)
    table = reading.kind == "table"
    return data, Facts(
        kind=reading.kind or "arrays",
        samples=len(data),
        shape=shape,
        classes=data.y.shape[1] if regression else int(data.y.max()) + 1,
        regression=regression,
        class_names=list(names) if names else None,
        label=reading.label,
        columns=list(reading.columns or ()) if table else None,
        pixels=sample.dtype == np.uint8,
        skipped=reading.skipped,
        first_skipped=reading.first_skipped,
        resized=reading.resized,
    )


def fingerprint(paths: Sequence[Path]) -> str:
    """It changes when a file is added, removed or written to."""
    digest = hashlib.sha256()
    for path in paths:
        for file in files_in(path) if path.is_dir() else [path]:
            status = file.stat()
            digest.update(repr((file, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()
