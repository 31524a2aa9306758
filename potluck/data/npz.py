"""NumPy archives that hold `x` and `y`."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from potluck.data.dataset import Dataset
from potluck.errors import PotluckError
from potluck.text import printable


def read_npz(path: Path) -> Dataset:
    if not zipfile.is_zipfile(path):
        raise PotluckError(
            "it is cut short, or is not an .npz archive. Save it with np.savez(path, x=x, y=y)."
        )
    with np.load(path, allow_pickle=False) as archive:
        # An exact name wins over one in another letter case.
        names = {**{name.lower(): name for name in archive.files}, **{name: name for name in archive.files}}
        if "x" not in names or "y" not in names:
            found = printable(", ".join(archive.files)) or "nothing"
            raise PotluckError(f"it holds {found}, not x and y. Save it with np.savez(path, x=x, y=y).")
        try:
            x, y = np.asarray(archive[names["x"]]), np.asarray(archive[names["y"]])
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise PotluckError(
                "it holds pickled objects, which are never loaded. Save arrays of numbers."
            ) from None
    return Dataset.checked(x, y)
