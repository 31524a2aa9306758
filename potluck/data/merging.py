"""One survey from those of several devices."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import Any, Iterable, Mapping, Sequence

from potluck.data.names import listed, name_key, value_key, whole_number
from potluck.data.numbers import Mark
from potluck.data.survey import Column, LabelSurvey, Moments, Survey, added
from potluck.errors import PotluckError
from potluck.text import printable


def merge(surveys: Sequence[Survey], notices: list[str]) -> Survey:
    """Those of the commonest form count. A device whose data is of another declines the job later."""
    usual = _commonest(map(form_of, surveys))
    alike = [one for one in surveys if form_of(one) == usual]
    shape = _commonest(one.shape for one in alike)
    first = next(one for one in alike if one.shape == shape)
    by_name: dict[str, list[Column]] = defaultdict(list)
    for column in (
        column for one in (first, *(o for o in alike if o is not first)) for column in one.columns
    ):
        by_name[name_key(column.name)].append(column)
    shared = [columns for columns in by_name.values() if 2 * len(columns) > len(alike)]
    if rare := [columns[0].name for columns in by_name.values() if 2 * len(columns) <= len(alike)]:
        notices.append(
            f"these columns are left out, since half of the devices or more lack them: {listed(rare)}"
        )
    levels = [one.level for one in alike]
    labels = [one.labels for one in alike if one.labels]
    merged = {
        "samples": sum(one.samples for one in alike),
        "level": "unit" if "unit" in levels and "wide" in levels else _commonest(levels),
        "columns": [*map(_column, shared)],
        "labels": _labels(labels) if labels else None,
    }
    return first.model_copy(update=merged)


def with_test(devices: Survey, test: Survey) -> Survey:
    """The test set says what the columns and the classes are, and the devices what is in them."""
    labels, theirs = test.labels, devices.labels
    if labels and theirs and (labels.form, labels.size) == (theirs.form, theirs.size):
        counts = _joined([dict.fromkeys(labels.counts, 0), theirs.counts]) if theirs.counts else labels.counts
        labels = labels.model_copy(
            update={
                "counts": counts,
                "moments": _if_any(theirs.moments) or labels.moments,
                "marks": _marks([labels, theirs]),
            }
        )
    by_name = {name_key(column.name): column for column in devices.columns}
    columns = []
    for own in test.columns:
        other = by_name.get(name_key(own.name))
        usable = other and other.kind == own.kind and (_if_any(other.moments) or other.categories)
        columns.append(other.model_copy(update={"name": own.name}) if other and usable else own)
    return test.model_copy(update={"samples": devices.samples, "columns": columns, "labels": labels})


def _if_any(moments: list[Moments]) -> list[Moments]:
    return moments if any(one.count for one in moments) else []


def _commonest(values: Iterable[Any]) -> Any:
    return Counter(values).most_common(1)[0][0]


def form_of(survey: Survey) -> object:
    if survey.kind == "table":
        return survey.kind, *map(name_key, survey.label)
    return survey.kind, survey.labels is None, math.prod(survey.shape) if survey.kind == "arrays" else 0


def _column(columns: Sequence[Column]) -> Column:
    kinds = {column.kind for column in columns} - {"empty"}
    if len(kinds - {"text"}) > 1 or (kinds & {"number", "date"} and "text" in kinds):
        raise PotluckError(
            f'the column "{printable(columns[0].name, 60)}" holds '
            f"{' on one device, and '.join(sorted(kinds))} on "
            "another. Name it in [data] categorical or ignore."
        )
    kind: Any = "text" if "text" in kinds else next(iter(kinds), "empty")
    categories: Counter[str] = Counter()
    for column in columns:
        categories.update(column.categories)
    return Column(
        name=columns[0].name,
        kind=kind,
        empty=sum(column.empty for column in columns),
        moments=_summed(column.moments for column in columns),
        categories=dict(categories),
        marks=_marks(columns),
    )


def _marks(surveys: Iterable[Column | LabelSurvey]) -> list[Mark]:
    return sorted({mark for one in surveys for mark in one.marks})


def _summed(groups: Iterable[Sequence[Moments]]) -> list[Moments]:
    total: list[Moments] = []
    for moments in groups:
        total = added(total, moments)
    return total


def _labels(surveys: Sequence[LabelSurvey]) -> LabelSurvey:
    if len(forms := {one.form for one in surveys}) > 1:
        raise PotluckError(
            f"the labels look like {' on one device, and like '.join(sorted(forms))} on another. Set `task`."
        )
    named = [one.counts for one in surveys if any(whole_number(name) is None for name in one.counts)]
    # Numbers among names would be another way to write the same classes, in an order that nobody has given.
    numbered = [one.counts for one in surveys if one.counts and one.counts not in named]
    counts = _joined(one.counts for one in surveys)
    if named and any(not numbers.keys() <= _joined(named).keys() for numbers in numbered):
        counts = _joined(named)
    declared = next((one.declared for one in surveys if one.declared), None)
    changes = {"counts": counts, "moments": _summed(one.moments for one in surveys), "declared": declared}
    return surveys[0].model_copy(update={**changes, "marks": _marks(surveys)})


def _joined(groups: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Spellings stay apart only if one device has both."""
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for group in groups:
        keys = Counter(map(value_key, group))
        for name, number in group.items():
            key = value_key(name)
            counts[name if keys[key] > 1 else spellings.setdefault(key, name)] += number
    return dict(counts)
