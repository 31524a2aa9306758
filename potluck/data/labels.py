"""Some samples' labels, wherever they come from, as names or as numbers."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Any, Protocol, Sequence

import numpy as np
from numpy.typing import NDArray

from potluck.data.names import is_missing, value_key
from potluck.data.numbers import is_blank, parse_number
from potluck.errors import Code, PotluckError
from potluck.text import printable

if TYPE_CHECKING:
    from potluck.data.table import Rows

_ANSWERS = {"yes": 1.0, "y": 1.0, "no": 0.0, "n": 0.0}


class Labels(Protocol):
    @property
    def single(self) -> bool:
        """Each sample has one cell or value."""

    def coded(self) -> tuple[list[str], NDArray[np.int64]]:
        """The different labels as text, and which of them each sample has."""

    def numbers(self) -> NDArray[np.float64]:
        """Of shape (samples, values), with NaN where there is none."""

    def where(self, row: int) -> str: ...


class ArrayLabels:
    def __init__(self, y: NDArray[Any], origin: str, start: int = 0, names: Sequence[str] = ()) -> None:
        """`names` are the samples', if they have any."""
        if y.dtype.kind not in "biufUS":
            raise PotluckError(f"y holds {y.dtype.name}. Give class numbers or names.")
        self.values, self._origin, self._start, self._names = y, origin, start, names
        self.single = y[:1].size == 1

    def coded(self) -> tuple[list[str], NDArray[np.int64]]:
        y = self.values.reshape(len(self.values))
        distinct, codes = np.unique(y.astype(np.uint8) if y.dtype.kind == "b" else y, return_inverse=True)
        return [
            v.decode("utf-8", "replace") if isinstance(v, bytes) else str(v) for v in distinct.tolist()
        ], codes

    def numbers(self) -> NDArray[np.float64]:
        if self.values.dtype.kind not in "US":
            return self.values.astype(np.float64).reshape(len(self.values), -1)
        cells, codes = self.coded()
        values = [np.nan if is_blank(cell) else parse_number(cell, lambda: ".") for cell in cells]
        if None in values:
            row = int(np.argmax(codes == values.index(None)))
            raise PotluckError(
                f'{self.where(row)} has the label "{printable(cells[codes[row]], 40)}", not a number.'
            )
        return np.array(values)[codes, None]

    def where(self, row: int) -> str:
        sample = printable(self._names[row], 120) if self._names else f"y[{self._start + row}]"
        return f"{self._origin}: {sample}"


class ColumnLabels:
    def __init__(self, rows: Rows, names: Sequence[str]) -> None:
        self._rows, self._names, self.where = rows, names, rows.where
        self.single = len(names) == 1

    def coded(self) -> tuple[list[str], NDArray[np.int64]]:
        return self._rows.coded(self._names[0])

    def numbers(self) -> NDArray[np.float64]:
        return np.concatenate([self._column(name) for name in self._names], axis=1)

    def decimal_marks(self) -> set[Any]:
        return set().union(*map(self._rows.decimal_marks, self._names))

    def _column(self, name: str) -> NDArray[np.float64]:
        if not (self.single or self._rows.is_plain(name)):
            cells, codes = self._rows.coded(name)
            if all(value_key(cell) in _ANSWERS or is_missing(cell) for cell in cells):
                return np.array([_ANSWERS.get(value_key(cell), np.nan) for cell in cells])[codes, None]
        return self._rows.numbers(name)


def members(cell: str) -> list[str]:
    """The classes of a sample that may have several: a JSON or Python list, or names with commas between."""
    try:
        found = json.loads(cell) if cell.startswith("[") else None
    except ValueError:
        found = None
    parts = (
        found
        if isinstance(found, list)
        else (part.strip(" '\"") for part in re.split("[,;|]", cell.strip("[]")))
    )
    return [str(part) for part in parts if not is_missing(str(part))]


def no_label(labels: Labels, row: int) -> PotluckError:
    return PotluckError(f"{labels.where(row)} has no label. Give it one, or remove it.", Code.BAD_CELL)
