"""How labels become what a model aims at."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Any, List, Optional

import numpy as np
from numpy.typing import NDArray

from potluck.data.labels import Labels, members, no_label
from potluck.data.names import MAX_CLASSES, is_missing, listed, spelling, value_key, whole_number
from potluck.data.numbers import Mark
from potluck.data.options import LabelForm
from potluck.data.survey import Survey
from potluck.errors import Code, PotluckError
from potluck.frozen import Frozen
from potluck.text import printable

_TRUTHS = {"false": 0, "true": 1}


class Targets(Frozen):
    form: LabelForm
    size: int = 0  # the classes, or the values for each sample
    columns: List[str] = []  # where labels come from a table
    names: Optional[List[str]] = None  # of the classes, unless they are numbers from 0
    # The owner gave the names their order, so a label may also be a place in it.
    by_number: bool = False
    # A model gives (value - mean) / spread. Each has one entry for all values, or one for each.
    mean: List[float] = [0.0]
    spread: List[float] = [1.0]
    marks: List[Mark] = []  # the decimal marks of a table's labels, which a forecast reads again
    weights: Optional[List[float]] = None  # of the classes, in the loss
    shares: Optional[List[float]] = None  # of the classes in the whole job, if devices allow for their own

    @classmethod
    def fit(cls, survey: Survey, classes: list[str] | None, scale: bool) -> Targets:
        labels, columns = survey.labels, survey.label
        if labels is None:
            return cls(form="none")
        if labels.form == "numbers":
            if labels.pixels and survey.level == "unit":  # they are scaled as the inputs are
                return cls(form="numbers", size=labels.size, spread=[255.0])
            moments = labels.moments if scale else []
            mean, spread = [m.mean for m in moments] or [0.0], [m.spread for m in moments] or [1.0]
            return cls(
                form="numbers",
                size=labels.size,
                columns=columns,
                mean=mean,
                spread=spread,
                marks=labels.marks,
            )
        if labels.moments:  # a 0 or a 1 for each class
            names = classes or (columns if len(columns) > 1 else None)
            if names and len(names) != labels.size:
                raise PotluckError(
                    f"[data] classes has {len(names)} names, and a sample has {labels.size} labels."
                )
            return cls(form="sets", size=labels.size, columns=columns, names=names)
        if names := classes or labels.declared:
            return cls(form=labels.form, size=len(names), columns=columns, names=names, by_number=True)
        if not labels.counts:
            raise PotluckError(
                "the devices' labels do not show the classes. List them in [data] classes, or set `task`."
            )
        numbers = [whole_number(name) for name in labels.counts]
        whole = [number for number in numbers if number is not None]
        # Codes such as 1001 and 2002 are names, not places among thousands of outputs.
        if len(whole) == len(numbers) and 0 <= min(whole) <= max(whole) < min(
            MAX_CLASSES, max(1000, 3 * len(whole))
        ):
            return cls(form=labels.form, size=max(2, max(whole) + 1), columns=columns)
        names = sorted(
            labels.counts, key=int if len(whole) == len(numbers) else lambda name: (value_key(name), name)
        )
        return cls(
            form=labels.form,
            size=max(1 + (labels.form == "classes"), len(names)),
            columns=columns,
            names=names,
        )

    @property
    def class_names(self) -> list[str]:
        names = self.names or []
        return [*names, *map(str, range(len(names), self.size))]

    def balanced(self, survey: Survey) -> list[float]:
        """scikit-learn's weights for classes, and PyTorch's `pos_weight` for sets."""
        assert survey.labels
        counts = np.array([m.mean * m.count for m in survey.labels.moments] or list(self._counts(survey)))
        shares = (
            counts.sum() / np.count_nonzero(counts)
            if self.form == "classes" and counts.any()
            else survey.samples - counts
        )
        return [float(w) for w in np.where(counts > 0, shares / np.maximum(counts, 1), 1.0)]

    def class_shares(self, survey: Survey) -> list[float]:
        counts = self._counts(survey) + 0.5
        return [float(share) for share in counts / counts.sum()]

    def _counts(self, survey: Survey) -> NDArray[np.float64]:
        counts = np.zeros(self.size)
        for name, number in survey.labels.counts.items() if survey.labels else ():
            if (place := self._place(name)) is not None:
                counts[place] += number
        return counts

    def encode(self, labels: Labels | None, samples: int) -> NDArray[Any]:
        if self.form == "none":
            return np.zeros(samples, np.int64)
        if labels is None:
            raise PotluckError("it has no labels.", Code.NO_LABEL_COLUMN)
        if self.form == "numbers":
            return self.scaled(self._values(labels))
        if self.form == "sets":
            return self._sets(labels)
        if not labels.single:
            raise PotluckError(
                "each sample has several labels, and the job takes one class.", Code.WRONG_LABEL_SIZE
            )
        cells, codes = labels.coded()
        return np.array(
            [self._class(cell, labels, codes, code) for code, cell in enumerate(cells)], np.int64
        )[codes]

    def scaled(self, values: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray((values - np.array(self.mean)) / np.array(self.spread), np.float32)

    def unscaled(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Of shape (samples, values), in the data's own units."""
        values = values.astype(np.float64).reshape(len(values), -1, len(self.mean))
        return np.asarray(values * np.array(self.spread) + np.array(self.mean)).reshape(len(values), -1)

    def example(self, samples: int) -> NDArray[Any]:
        several = self.form in ("numbers", "sets")
        return np.zeros((samples, self.size), np.float32) if several else np.zeros(samples, np.int64)

    def _values(self, labels: Labels) -> NDArray[np.float64]:
        values = labels.numbers()
        if values.shape[1] != self.size:
            problem = f"each of its labels has {values.shape[1]} values, and the model gives {self.size}"
            raise PotluckError(problem, Code.WRONG_LABEL_SIZE)
        if (absent := ~(np.abs(values) < 1e38).all(axis=1)).any():
            raise no_label(labels, int(absent.argmax()))
        return values

    def _sets(self, labels: Labels) -> NDArray[np.float32]:
        cells, codes = labels.coded() if labels.single else ([], np.zeros(0, np.int64))
        ticked = self.names is None and all(
            len(found := members(c)) == self.size > 1 and {*map(spelling, found)} <= {"0", "1"} for c in cells
        )
        if not labels.single or ticked:
            if (other := ~np.isin(values := self._values(labels), (0, 1)).all(axis=1)).any():
                raise PotluckError(
                    f"{labels.where(int(other.argmax()))} has a label that is neither 0 nor 1.", Code.BAD_CELL
                )
            return values.astype(np.float32)
        ticks = np.zeros((len(cells), self.size), np.float32)
        for code, cell in enumerate(cells):
            ticks[code, [self._class(name, labels, codes, code) for name in members(cell)]] = 1
        return ticks[codes]

    def _class(self, cell: str, labels: Labels, codes: NDArray[Any], code: int) -> int:
        if (place := self._place(cell)) is not None:
            return place
        row = int(np.argmax(codes == code))
        if is_missing(cell):
            raise no_label(labels, row)
        where, number = (
            f'{labels.where(row)} has the label "{printable(cell, 60)}"',
            whole_number(spelling(cell)),
        )
        if self.names is None and number is None:
            raise PotluckError(
                f"{where}, and the job's are numbers. List the names in [data] classes, in the order of "
                "those numbers.",
                Code.NAMED_LABELS,
            )
        if self.names and number is not None and not self.by_number and whole_number(self.names[0]) is None:
            raise PotluckError(
                f"{where}, and the job's are names: {listed(self.names)}. List those in [data] classes, in "
                "the order of the numbers.",
                Code.NUMBERED_LABELS,
            )
        classes = listed(self.names) if self.names else f"0 to {self.size - 1}"
        raise PotluckError(
            f"{where}, and the classes are {classes}. List every class in [data] classes.", Code.UNKNOWN_CLASS
        )

    def _place(self, cell: str) -> int | None:
        if (place := self._places.get(spelling(cell), self._places.get(value_key(cell)))) is not None:
            return place
        number = _TRUTHS.get(value_key(cell), whole_number(spelling(cell)))
        # Among names that are numbers themselves, another number is no place in the list.
        placed = self.names is None or (self.by_number and not any(name.isdigit() for name in self._places))
        return number if placed and number is not None and 0 <= number < self.size else None

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        """Letter case counts only between classes that differ by nothing else."""
        keys = Counter(map(value_key, self.names or ()))
        return {
            value_key(n) if keys[value_key(n)] == 1 else spelling(n): p
            for p, n in enumerate(self.names or ())
        }
