"""Turns labels into class numbers, or into the numbers that a regression aims at."""

from __future__ import annotations

import re
from typing import Any, Sequence

import numpy as np
from numpy.typing import NDArray

from potluck.data.reading import Reading, name_key, tidy
from potluck.errors import Code, PotluckError
from potluck.text import printable

MAX_CLASSES = 100_000
_WHOLE = re.compile(r"(-?\d{1,15})(?:[.,]0*)?")


class Labels:
    """Labels get passing numbers as they come. Their final ones are known only at the end."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._passing: dict[str, int] = {}
        self._spellings: list[str] = []
        self._seen = 0

    def encode(self, y: NDArray[Any] | list[str]) -> NDArray[Any]:
        y = np.asarray(y)
        if y.dtype.kind not in "biufUS":
            raise PotluckError(f"y holds {y.dtype.name}. Give class numbers or names.")
        if self._reading.targets == "any":
            measured = (
                y.dtype.kind in "iuf" and (y != np.floor(y.astype(float)).clip(0, MAX_CLASSES - 1)).any()
            )
            self._reading.targets = "numbers" if measured or y[0].size > 1 else "classes"
        encoded = self._numbers(y) if self._reading.targets == "numbers" else self._classes(y)
        self._seen += len(y)
        return encoded

    def _numbers(self, y: NDArray[Any]) -> NDArray[np.float32]:
        if y.dtype.kind in "US":
            raise PotluckError('its labels are names, and this loss needs numbers. Use "cross_entropy".')
        with np.errstate(over="ignore"):
            values = y.astype(np.float32).reshape(len(y), -1)
        if not (finite := np.isfinite(values).all(axis=1)).all():
            row = self._seen + np.argmin(finite)
            raise PotluckError(f"y[{row}] holds NaN or infinity. Remove or fill such samples.")
        return values

    def _classes(self, y: NDArray[Any]) -> NDArray[np.int64]:
        if y[0].size != 1:
            raise PotluckError(f"y has shape {list(y.shape)}. Give one class number for each sample.")
        y = y.reshape(len(y))
        if y.dtype.kind not in "US":
            values = y.astype(np.float64)
            good = (values >= 0) & (values < MAX_CLASSES) & (values == np.floor(values))
            if self._reading.survey:  # the job may be a regression
                y = np.where(good, values, 0)
            elif not good.all():
                row = int(np.argmin(good))
                raise PotluckError(
                    f"y[{self._seen + row}] is {y[row]}. Labels are whole numbers from 0 to "
                    f'{MAX_CLASSES - 1:,}. For regression, set [train] loss = "mse".'
                )
            y = y.astype(np.int64)
        distinct, places, counts = np.unique(y, return_inverse=True, return_counts=True)
        names = [v.decode("utf-8", "replace") if isinstance(v, bytes) else str(v) for v in distinct.tolist()]
        for place in np.argsort(-counts, kind="stable"):  # a class goes by its commonest spelling
            self._number(names[place])
        passing: NDArray[np.int64] = np.array([self._number(name) for name in names], np.int64)[places]
        return passing

    def _number(self, label: str) -> int:
        key = _key(label)
        if key not in self._passing:
            if len(self._passing) == MAX_CLASSES:
                if self._reading.survey:  # the column may be a regression's, or no label at all
                    return 0
                raise PotluckError(f"it has over {MAX_CLASSES:,} different labels. Check the label column.")
            self._passing[key] = len(self._passing)
            self._spellings.append(key if _WHOLE.fullmatch(key) else tidy(label))
        return self._passing[key]

    def settle(self) -> tuple[NDArray[np.int64], tuple[str, ...] | None]:
        """The final number for each passing one, and the classes' names if they have any."""
        keys, names = list(self._passing), self._reading.classes or self._reading.declared
        numbered = all(key.isascii() and key.isdigit() and int(key) < MAX_CLASSES for key in keys)
        if names is None and not numbered:
            if self._reading.numbered:
                raise PotluckError(
                    f"its labels are names ({listed(self._spellings)}), and the job's are numbers. "
                    "List the names in [data] classes, in the order of those numbers.",
                    Code.NAMED_LABELS,
                )
            names = sorted(self._spellings, key=_key)
        places = {_key(name): place for place, name in enumerate(names or ())}
        if names and all(key in places for key in keys):
            return np.array([places[key] for key in keys], np.int64), tuple(names)
        # Among names that are numbers themselves, another number is no place in the list.
        if not numbered or any(map(_WHOLE.fullmatch, places)):
            stray = next(self._spellings[self._passing[key]] for key in keys if key not in places)
            raise PotluckError(
                f'it has the label "{printable(stray, 60)}", and the classes are {listed(names or ())}. '
                "List every class in [data] classes.",
                Code.UNKNOWN_CLASS,
            )
        return np.array([int(key) for key in keys], np.int64), tuple(names) if names else None


def _key(label: str) -> str:
    whole = _WHOLE.fullmatch(label.strip())
    return str(int(whole[1])) if whole else name_key(label)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    return ", ".join(printable(name, 40) for name in names[:8]) + more
