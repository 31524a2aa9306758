"""What data holds, as counts and sums. A job's inputs are fitted to these, and a device sends no more."""

from __future__ import annotations

import math
from typing import Any, Dict, List, Literal, Optional, Sequence, Tuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt

from potluck.data.names import MAX_CLASSES, value_key
from potluck.data.numbers import Mark
from potluck.data.options import LabelForm, Options
from potluck.data.source import Kind
from potluck.frozen import Frozen

# A device names no category, and sends no sum, that rests on fewer rows than this.
FEWEST_ROWS = 10
# "unit" is pixels from 0 to 1, as bytes also become. "wide" is pixels from 0 to 255 that stay so.
Level = Literal["unit", "wide", "small", "large"]
ColumnKind = Literal["number", "date", "category", "text", "messages", "empty"]


class Moments(Frozen):
    """Sums, kept as a mean and the squares about it, which rounding does not ruin."""

    count: NonNegativeInt = 0
    mean: float = Field(default=0.0, gt=-1e39, lt=1e39)
    squares: float = Field(default=0.0, ge=0, lt=1e99)

    @classmethod
    def of(cls, values: NDArray[Any]) -> Moments:
        present = values[~np.isnan(values)]
        mean = float(present.mean()) if present.size else 0.0
        return cls(count=present.size, mean=mean, squares=float(np.square(present - mean).sum()))

    def __add__(self, other: Moments) -> Moments:
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / (count or 1)
        squares = self.squares + other.squares + gap**2 * self.count * share
        return Moments(count=count, mean=self.mean + gap * share, squares=squares)

    @property
    def spread(self) -> float:
        """1 if the values are all the same."""
        spread = math.sqrt(self.squares / (self.count or 1))
        return spread if spread > max(1e-6 * abs(self.mean), 1e-30) else 1.0


def added(one: Sequence[Moments], other: Sequence[Moments]) -> list[Moments]:
    return [a + b for a, b in zip(one, other)] if one and other else [*one, *other]


class Column(Frozen):
    name: str = Field(max_length=1000)
    kind: ColumnKind
    empty: NonNegativeInt = 0
    moments: List[Moments] = []  # for each value in a cell
    categories: Dict[str, NonNegativeInt] = {}
    marks: List[Mark] = Field(default=[], max_length=2)  # that its numbers were written with


class LabelSurvey(Frozen):
    form: LabelForm
    size: int = Field(default=1, gt=0, le=1 << 22)  # values for each sample
    # For classes, and for sets that are given by name: how many samples have each.
    counts: Dict[str, NonNegativeInt] = Field(default={}, max_length=MAX_CLASSES)
    moments: List[Moments] = []
    pixels: bool = False
    marks: List[Mark] = Field(default=[], max_length=2)
    declared: Optional[List[str]] = None


class Survey(Frozen):
    kind: Kind
    samples: int = Field(gt=0, le=10**12)
    shape: Tuple[NonNegativeInt, ...] = Field(default=(), max_length=8)
    level: Optional[Level] = None
    columns: List[Column] = []
    label: List[str] = []
    labels: Optional[LabelSurvey] = None
    # Labels seem to have been meant, and were not found.
    unlabelled: bool = False
    step: Optional[float] = Field(default=None, gt=0)  # between the times of a series

    def reading_alike(self, options: Options) -> Options:
        """For other data that must be read as this data was."""
        used = [column for column in self.columns if column.kind not in ("text", "empty") or options.text]
        changes: dict[str, Any] = {
            "form": self.labels.form if self.labels else "none",
            "label": self.label or None,
            "classes": options.classes or (self.labels and list(self.labels.counts)) or None,
        }
        if self.kind == "table":
            categorical = [column.name for column in used if column.kind == "category"]
            changes.update(columns=[column.name for column in used], categorical=categorical, ignore=[])
        return options.model_copy(update=changes)

    def for_others(self, with_classes: bool, with_counts: bool, known: Sequence[str] = ()) -> Survey:
        """What may leave a device. `known` are the classes that the job has already."""
        columns = [
            column.model_copy(
                update={
                    "moments": _of_many(column.moments),
                    "categories": {name: n for name, n in column.categories.items() if n >= FEWEST_ROWS},
                }
            )
            for column in self.columns
        ]
        labels = self.labels
        if labels:
            # A column in which nearly every row differs is no list of classes, and may be people's names.
            private = self.kind == "table" and 2 * len(labels.counts) > self.samples
            keys = set(map(value_key, known if with_counts else ()))
            told = with_classes and not private
            counts = {name: n for name, n in labels.counts.items() if told or value_key(name) in keys}
            counts = counts if with_counts else dict.fromkeys(sorted(counts), 0)
            declared = labels.declared if with_classes else None
            labels = labels.model_copy(
                update={"counts": counts, "moments": _of_many(labels.moments), "declared": declared}
            )
        return self.model_copy(update={"columns": columns, "labels": labels})


def _of_many(moments: Sequence[Moments]) -> list[Moments]:
    return [one if one.count >= FEWEST_ROWS else Moments() for one in moments]
