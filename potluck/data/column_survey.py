"""Finds out what each column of a table holds."""

from __future__ import annotations

import functools
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from potluck.data.dates import is_date
from potluck.data.names import is_missing, value_key
from potluck.data.numbers import is_blank, is_number
from potluck.data.survey import Column, ColumnKind, Moments, added
from potluck.errors import PotluckError

if TYPE_CHECKING:
    from potluck.data.table import Rows

_MOST_COUNTED, _MOST_KEPT = 50_000, 1000
DAY = 86_400.0


def category_of(cell: str) -> str:
    return "" if is_missing(cell) else value_key(cell)[:200]


class ColumnCensus:
    def __init__(self, name: str, categorical: bool, measured: bool) -> None:
        self._name, self._categorical, self._measured = name, categorical, measured
        self._kinds: Counter[str] = Counter()
        self._categories: Counter[str] = Counter()
        self._moments: dict[str, list[Moments]] = {"number": [], "date": []}
        self._troubles: dict[str, PotluckError] = {}
        self._words = 0
        self._marks: set[Any] = set()

    def add(self, rows: Rows) -> None:
        if self._categorical or not rows.is_plain(self._name):
            self._count(rows)
        else:
            self._kinds["number"] += int((~np.isnan(rows.numbers(self._name)[:, 0])).sum())
        self._kinds["all"] += len(rows)
        for kind in self._moments if self._measured and not self._categorical else ():
            # Only a column that is mostly of a kind needs to be wholly so.
            if kind not in self._troubles and (self._kinds[kind] or self._kinds["text"]):
                try:
                    values = (
                        rows.numbers(self._name)
                        if kind == "number"
                        else rows.times(self._name)[:, None] / DAY
                    )
                    if self._moments[kind] and len(self._moments[kind]) != values.shape[1]:
                        raise rows.refusal(0, self._name, "its lists differ in length. Make them alike.")
                    self._moments[kind] = added(self._moments[kind], [Moments.of(v) for v in values.T])
                    self._marks |= rows.decimal_marks(self._name) if kind == "number" else set()
                except PotluckError as error:
                    self._troubles[kind] = error

    def result(self) -> Column:
        kinds = self._kinds
        filled = sum(kinds[kind] for kind in ("number", "date", "text", "messages"))
        kind: Any = next(
            (kind for kind in ("messages", "number", "date") if 2 * kinds[kind] >= filled), "category"
        )
        if self._categorical or not filled:
            kind = "category" if filled else "empty"
        elif (
            kind == "category"
            and self._words > 3 * kinds["text"]
            and 2 * len(self._categories) > min(filled, _MOST_COUNTED)
        ):
            kind = "text"
        if not self._measured:
            return Column(name=self._name, kind=kind)
        if kind in self._troubles:
            raise self._troubles[kind]
        if kind in self._moments:
            moments = self._moments[kind]
            return Column(
                name=self._name,
                kind=kind,
                empty=kinds["all"] - min(m.count for m in moments),
                moments=moments,
                marks=sorted(self._marks) if kind == "number" else [],
            )
        categories = dict(self._categories.most_common(_MOST_KEPT)) if kind == "category" else {}
        return Column(name=self._name, kind=kind, empty=kinds["all"] - filled, categories=categories)

    def _count(self, rows: Rows) -> None:
        cells, codes = rows.coded(self._name)
        for cell, number in zip(cells, np.bincount(codes, minlength=len(cells)).tolist()):
            kind = _kind_of(cell[:200])
            self._kinds[kind] += number
            self._words += number * (cell.count(" ") + 1) * (kind == "text")
            if (key := category_of(cell[:400])) in self._categories or len(self._categories) < _MOST_COUNTED:
                self._categories[key] += number


@functools.lru_cache(maxsize=10_000)
def _kind_of(cell: str) -> ColumnKind:
    if is_blank(cell):
        return "empty"
    if cell.startswith("["):
        inner = cell.lstrip("[ \n")
        if inner[:1] == "{" or inner[:1] in "-0123456789":
            return "messages" if inner[:1] == "{" else "number"
    return "number" if is_number(cell) else "date" if is_date(cell) else "text"
