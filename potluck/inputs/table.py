"""Rows of numbers, dates and categories, with empty cells."""

from __future__ import annotations

import functools
from collections import Counter
from typing import TYPE_CHECKING, Any, Iterator, List, Literal, Mapping, Optional, Sequence

import numpy as np
from numpy.typing import NDArray

from potluck.data.column_survey import DAY, category_of
from potluck.data.dataset import Dataset
from potluck.data.names import listed
from potluck.data.numbers import Mark
from potluck.data.source import Part, Source
from potluck.data.survey import FEWEST_ROWS, Column, Moments
from potluck.errors import Code, PotluckError
from potluck.frozen import Frozen
from potluck.inputs.base import Inputs, Queries, RawForm, Reading, numbered, rows_source, wrong_kind
from potluck.inputs.targets import Targets
from potluck.inputs.transform import Transform
from potluck.text import printable
from potluck.units import count

if TYPE_CHECKING:
    from potluck.data.table import Rows

_MOST_CATEGORIES = 500


class Feature(Frozen):
    """One column. It is stored as its value, NaN if it is empty, or as its category's place."""

    name: str
    kind: Literal["number", "date", "category"]
    categories: List[str] = []  # all others share the place after these
    # Each has an entry for each value in a cell.
    mean: List[float] = [0.0]
    spread: List[float] = [1.0]
    fill: Optional[List[float]] = None  # for empty cells; with none, they are refused
    flagged: bool = False  # one more input says whether the cell was empty
    marks: List[Mark] = []  # the decimal marks of the training data

    @classmethod
    def fit(cls, column: Column, rows: int, scale: bool) -> Feature | None:
        """None if a model could learn nothing from it."""
        if column.kind in ("number", "date"):
            moments = column.moments or [Moments()]
            mean, spread = ([m.mean * scale for m in moments], [m.spread if scale else 1.0 for m in moments])
            kind: Any = column.kind
            return cls(
                name=column.name,
                kind=kind,
                mean=mean,
                spread=spread,
                fill=[m.mean for m in moments],
                flagged=column.empty > 0,
                marks=column.marks,
            )
        # Where nearly every row has its own, as with names, only the common ones say anything.
        least = 1 if len(column.categories) <= max(20, rows / 10) else FEWEST_ROWS
        common = sorted(column.categories, key=lambda name: (-column.categories[name], name))[
            :_MOST_CATEGORIES
        ]
        categories = sorted(name for name in common if column.categories[name] >= least)
        return cls(name=column.name, kind="category", categories=categories) if any(categories) else None

    @property
    def width(self) -> int:
        """The model's inputs for it."""
        return len(self.categories) + 1 if self.kind == "category" else len(self.mean) + self.flagged

    def encode(self, rows: Rows) -> NDArray[np.float64]:
        if self.kind == "category":
            cells, codes = rows.coded(self.name)
            return np.array(
                [self._places.get(category_of(cell[:400]), len(self._places)) for cell in cells], float
            )[codes, None]
        values = rows.numbers(self.name) if self.kind == "number" else rows.times(self.name)[:, None] / DAY
        if self.fill is None and (empty := np.isnan(values).any(axis=1)).any():
            raise rows.refusal(
                int(empty.argmax()), self.name, "the cell is empty. Fill it, or remove the row."
            )
        return values

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.categories)}


class _Strangers:
    """A column's cells of a sort that the model did not learn from. It predicts on them all the same."""

    def __init__(self, feature: Feature) -> None:
        self._feature, self._known = feature, set(feature.categories)
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, rows: Rows) -> None:
        feature = self._feature
        if feature.kind == "category":
            cells, codes = rows.coded(feature.name)
            keys = [category_of(cell[:400]) for cell in cells]
            strange = np.array([key not in self._known for key in keys])[codes]
            empty = np.array([not key for key in keys])[codes]
            self._note(rows, strange & ~empty, "has a category that the model did not learn")
            self._note(rows, strange & empty, "is empty or absent, which the model did not learn")
        elif not feature.flagged:
            empty = np.asarray(np.isnan(feature.encode(rows)).any(axis=1))
            self._note(rows, empty, "is empty or absent, and is taken as the training data's mean")

    def notices(self) -> Iterator[str]:
        for problem, number in self._counts.items():
            yield (
                f'in {count(number, "row")}, the column "{printable(self._feature.name, 60)}" {problem}, '
                f"such as {self._examples[problem]}"
            )

    def _note(self, rows: Rows, which: NDArray[np.bool_], problem: str) -> None:
        if which.any():
            self._counts[problem] += int(which.sum())
            if problem not in self._examples:
                first = int(which.argmax())
                cell = rows.texts(self._feature.name)[first].strip()
                shown = f'"{printable(cell, 40)}" in ' if cell else ""
                self._examples[problem] = f"{shown}{printable(rows.where(first), 120)}"


def fit_features(columns: Sequence[Column], rows: int, scale: bool, notices: list[str]) -> list[Feature]:
    fitted = {column.name: Feature.fit(column, rows, scale) for column in columns}
    if not any(fitted.values()):
        if any(column.kind == "text" for column in columns):
            raise PotluckError(
                "it holds text. Name a model that reads text, such as "
                '"hf:sentence-transformers/all-MiniLM-L6-v2".'
            )
        raise PotluckError(
            "it has no column to learn from, beside the label. Check its separator, and [data] columns."
        )
    if scale and (unknown := [c.name for c in columns if c.moments and not any(m.count for m in c.moments)]):
        notices.append(
            f"these columns are not scaled, since no device has {FEWEST_ROWS} values of them: "
            f"{listed(unknown)}"
        )
    if unused := [name for name, feature in fitted.items() if not feature]:
        notices.append(
            f"these columns are left out, since they hold free text, nothing, or no value in {FEWEST_ROWS} "
            f"rows: {listed(unused)}"
        )
    return [feature for feature in fitted.values() if feature]


class TableInputs(Inputs):
    kind: Literal["table"] = "table"
    features: List[Feature]
    transform: Optional[Transform] = None
    whole_numbers: bool = False  # for an owner's model that starts with an embedding

    @property
    def model_shape(self) -> tuple[int, ...]:
        return (sum(feature.width for feature in self.features),)

    @property
    def stored_width(self) -> int:
        return sum(len(feature.mean) for feature in self.features)

    @property
    def tensor_shape(self) -> tuple[int, ...]:
        return (*self.model_shape[:-1], self.stored_width)

    @property
    def raw_forms(self) -> tuple[RawForm, ...]:
        return ("row",)

    @property
    def categories(self) -> dict[str, list[str]]:
        return {f.name: f.categories for f in self.features if f.kind == "category"}

    @property
    def column_names(self) -> list[str]:
        return [feature.name for feature in self.features]

    def describe(self) -> str:
        categories = list(self.categories)
        text = count(len(self.features), "column")
        return f"{text}, with categories in {listed(categories)}" if categories else text

    def example(self, samples: int, targets: Targets) -> Dataset:
        return Dataset(np.tile(self._usual_row(), (samples, 1)), targets.example(samples))

    def samples(self, source: Source, reading: Reading) -> Iterator[Dataset]:
        return (
            Dataset(self._encode(source, part), reading.targets.encode(part.y, len(part.x)))
            for part in source.parts()
        )

    def queries(self, source: Source, reading: Reading) -> Iterator[Queries]:
        done = 0
        for part in self._asked(source, reading):
            in_a_table = source.kind == "table"
            names = (
                [part.x.where(row) for row in range(len(part.x))]
                if in_a_table
                else numbered(done, len(part.x))
            )
            yield Queries(self._encode(source, part), names)
            done += len(part.x)

    def source_of(self, samples: Sequence[Any]) -> Source:
        return rows_source([self._as_record(sample) for sample in samples])

    def of_tensor(self, x: NDArray[Any], reading: Reading) -> list[NDArray[Any]]:
        if x.shape[1:] != self.tensor_shape:
            raise PotluckError(
                f"its samples have shape {list(x.shape[1:])}, and the model takes {list(self.tensor_shape)}."
            )
        with np.errstate(over="ignore"):
            x = x.astype(np.float32)
        for place, feature in enumerate(f for f in self.features for _ in f.mean):
            values, others = x[..., place], len(feature.categories)
            if feature.kind == "category":
                fits, wanted = np.isin(values, np.arange(others + 1)), f"a category's place, 0 to {others}"
            else:
                fits = np.isfinite(values) if feature.fill is None else ~np.isinf(values)
                wanted = "a finite number"
            if not fits.all():
                raise PotluckError(f'the column "{printable(feature.name, 60)}" must hold {wanted}.')
        return [x]

    def _asked(self, source: Source, reading: Reading) -> Iterator[Part]:
        """The parts to predict on. A few rows seldom show a decimal mark, so the training data's counts."""
        targets = reading.targets
        marks = {f.name: targets.marks if f.name in targets.columns else f.marks for f in self.features}
        every = sorted(set(targets.marks).union(*marks.values()))
        strangers = [_Strangers(feature) for feature in self.features]
        for part in source.parts():
            if source.kind == "table":
                table = part.x.table
                table.trained_marks = {
                    table.place(n): own or every for n, own in marks.items() if table.has(n)
                }
            yield part
            for column in strangers if source.kind == "table" else ():
                column.add(part.x)
        source.notices += [notice for column in strangers for notice in column.notices()]

    def _as_record(self, sample: Any) -> Mapping[str, Any]:
        if hasattr(sample, "keys"):
            return dict(sample)
        values = np.atleast_1d(np.asarray(sample, object)).tolist()
        if isinstance(sample, str) or len(values) != len(self.features):
            raise PotluckError(
                f"give each row as a dictionary, with the columns {listed(self.column_names)}."
            )
        return dict(zip(self.column_names, values))

    def _usual_row(self) -> NDArray[np.float32]:
        return np.array([value for feature in self.features for value in feature.mean], np.float32)

    def _encode(self, source: Source, part: Part) -> NDArray[np.float32]:
        if source.kind == "table":
            for number, name in enumerate(self.column_names):
                part.x.table.place(name, Code.MISSING_COLUMN, number)
            x = np.concatenate([feature.encode(part.x) for feature in self.features], axis=1)
        elif source.kind == "arrays" and all(feature.kind == "number" for feature in self.features):
            x = part.x
        else:
            raise wrong_kind(source, "a table")
        if x.shape[1:] != (self.stored_width,):
            problem = (
                f"its rows have shape {list(x.shape[1:])}, and the model takes {self.stored_width} values."
            )
            raise PotluckError(problem, Code.WRONG_SHAPE, *x.shape[1:])
        return x.astype(np.float32)
