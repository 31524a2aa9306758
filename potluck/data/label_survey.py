"""Finds out what labels are: classes, sets of classes, or numbers."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, Iterable

import numpy as np

from potluck.data.labels import ArrayLabels, ColumnLabels, Labels, members, no_label
from potluck.data.names import MAX_CLASSES, is_missing, listed, spelling, value_key, whole_number
from potluck.data.options import LabelForm, Options
from potluck.data.survey import LabelSurvey, Moments, added
from potluck.errors import PotluckError
from potluck.text import printable

_FEW_CLASSES = 20
_MOST_MEASURED = 256  # more values for a sample than this are scaled alike
_STRAY_SHARE = 0.25


class LabelCensus:
    def __init__(self, options: Options) -> None:
        self._options, self._listed = options, set(map(value_key, options.classes or ()))
        self._cells: Counter[str] = Counter()
        self._moments: list[Moments] = []
        self._marks: set[Any] = set()
        self._samples, self._size = 0, 1
        self._binary = self._whole = self._single = True
        self._integers = self._pixels = False
        # Each is an error only for some forms, and the form is known only at the end.
        self._not_numbers: PotluckError | None = None
        self._fraction: PotluckError | None = None
        self._no_class: PotluckError | None = None
        self._no_number: PotluckError | None = None

    def add(self, labels: Labels) -> None:
        self._single = labels.single
        if labels.single:
            cells, codes = labels.coded()
            for code, number in enumerate(np.bincount(codes, minlength=len(cells)).tolist()):
                if is_missing(cells[code]) and value_key(cells[code]) not in self._listed:
                    self._no_class = self._no_class or no_label(labels, int(np.argmax(codes == code)))
                elif cells[code] in self._cells or len(self._cells) <= MAX_CLASSES:
                    self._cells[cells[code]] += number
                self._samples += number
        if self._not_numbers is None:
            try:
                self._measure(labels)
            except PotluckError as error:
                self._not_numbers = error

    def result(self, declared: list[str] | None) -> LabelSurvey:
        form = self._options.form or self._form()
        if form == "classes" and self._single:
            return LabelSurvey(form=form, counts=self._classes(), declared=declared)
        if (
            form == "sets"
            and self._single
            and not (self._size > 1 and self._binary and not self._not_numbers)
        ):
            names = (name for cell, n in self._cells.items() for name in set(members(cell)) for _ in range(n))
            return LabelSurvey(form=form, counts=self._merged(Counter(names)))
        if trouble := self._not_numbers or (None if self._options.time else self._no_number):
            raise trouble
        if form == "classes":
            raise PotluckError(
                f'each sample has {self._size} labels. Give one class for each, or set task = "multilabel".'
            )
        if form == "sets" and not self._binary:
            raise PotluckError('its labels are not all 0 or 1. For numbers, set task = "regression".')
        return LabelSurvey(
            form=form, size=self._size, moments=self._moments, pixels=self._pixels, marks=sorted(self._marks)
        )

    def _measure(self, labels: Labels) -> None:
        values = labels.numbers()
        if isinstance(labels, ArrayLabels):
            self._integers = labels.values.dtype.kind in "biu"
            self._pixels = labels.values.dtype == np.uint8 and values.shape[1] > 1
        elif isinstance(labels, ColumnLabels):
            self._marks |= labels.decimal_marks()
        if self._moments and values.shape[1] != self._size:
            raise PotluckError(f"{labels.where(0)} has another number of labels than those before it.")
        if (absent := ~(np.abs(values) < 1e38).all(axis=1)).any():
            self._no_number = self._no_number or no_label(labels, int(absent.argmax()))
            values = np.where(np.isfinite(values) & (np.abs(values) < 1e38), values, np.nan)
        if (broken := (np.nan_to_num(values) % 1 != 0).any(axis=1)).any() and self._whole:
            row, self._whole = int(broken.argmax()), False
            self._fraction = PotluckError(
                f"{labels.where(row)} has the label {values[row, 0]:g}, which is no class. For numbers, "
                'set task = "regression".'
            )
        self._binary &= bool(np.isin(np.nan_to_num(values), (0, 1)).all())
        self._size = values.shape[1]
        columns = values.T if self._size <= _MOST_MEASURED else [values]
        self._moments = added(self._moments, [Moments.of(column) for column in columns])

    def _form(self) -> LabelForm:
        numeric = self._not_numbers is None
        if not self._single or (numeric and self._size > 1):
            return "sets" if self._binary and numeric else "numbers"
        if self._cells and all(cell.startswith("[") and cell.endswith("]") for cell in self._cells):
            return "sets"
        if self._listed or not numeric:
            # A few slips among many different numbers do not make them classes.
            amounts = sum(cell.lstrip("-+$")[:1].isdigit() and not cell[-1].isalpha() for cell in self._cells)
            return (
                "numbers"
                if not self._listed and amounts > max(_FEW_CLASSES, 0.9 * len(self._cells))
                else "classes"
            )
        if not self._whole:
            return "numbers"
        values = [whole_number(spelling(cell)) or 0 for cell in self._cells]
        lowest, highest, distinct = min(values, default=0), max(values, default=0), len(set(values))
        if self._integers and 0 <= lowest <= highest < min(MAX_CLASSES, max(1000, 2 * distinct)):
            return "classes"
        repeated = 2 * distinct <= self._samples
        if distinct <= _FEW_CLASSES:
            return "classes" if repeated or highest <= _FEW_CLASSES or distinct <= 2 else "numbers"
        counted_off = lowest in (0, 1) and highest < 1.2 * distinct
        return "classes" if counted_off and 5 * distinct <= self._samples else "numbers"

    def _classes(self) -> dict[str, int]:
        if trouble := self._no_class or (None if self._listed or self._not_numbers else self._fraction):
            raise trouble
        if len(self._cells) > MAX_CLASSES:
            raise PotluckError(f"it has over {MAX_CLASSES:,} different labels. Check the label column.")
        return self._merged(self._cells)

    def _merged(self, cells: Counter[str]) -> dict[str, int]:
        """A class goes by its commonest spelling."""
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for cell, number in cells.items():
            spellings[value_key(cell)][spelling(cell)] += number
        if self._listed:  # the list says whether letter case counts
            return {name: number for group in spellings.values() for name, number in group.items()}
        _check_letter_case(spellings.values())
        return {group.most_common(1)[0][0]: sum(group.values()) for group in spellings.values()}


def _check_letter_case(groups: Iterable[Counter[str]]) -> None:
    """A stray Cat among many cat is a slip. Q as often as q may be another class."""
    pairs = [group.most_common(2) for group in groups if len(group) > 1]
    even = [(a, b, n) for (a, m), (b, n) in pairs if n >= _STRAY_SHARE * (m + n)]
    if any(len(a) <= 2 or n > 2 for a, _, n in even):
        names = [printable(name, 40) for a, b, _ in even for name in (a, b)]
        raise PotluckError(
            f"are {listed(names)} different classes, or the same in another letter case? List the classes in "
            "[data] classes: both spellings to keep them apart, or one to join them."
        )
