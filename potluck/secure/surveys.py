"""A survey in two parts: its names, which the coordinator sees, and its counts and sums, which are masked."""

from __future__ import annotations

from collections import Counter
from fractions import Fraction
from typing import Iterator, Mapping, Sequence

from pydantic import ValidationError

from potluck.data.merging import form_of
from potluck.data.names import name_key, value_key
from potluck.data.survey import Column, LabelSurvey, Moments, Survey
from potluck.errors import MalformedError
from potluck.secure.vectors import Part, Vector

_MAGNITUDE = 250


def outline(survey: Survey) -> Survey:
    """Names go in their own order, since that of a survey says which are commonest."""
    columns = [
        column.model_copy(
            update={
                "empty": 0,
                "moments": [Moments()] * len(column.moments),
                "categories": dict.fromkeys(sorted(column.categories), 0),
            }
        )
        for column in survey.columns
    ]
    if labels := survey.labels:
        blank = {
            "counts": dict.fromkeys(sorted(labels.counts), 0),
            "moments": [Moments()] * len(labels.moments),
        }
        labels = labels.model_copy(update=blank)
    return survey.model_copy(update={"samples": 1, "columns": columns, "labels": labels})


def sums_of(survey: Survey, template: Survey) -> Vector:
    """Laid out as the merged outlines are. Data of another form adds nothing, as in a plain merge."""
    alike = form_of(survey) == form_of(template)
    values: list[float | Fraction] = [1, survey.samples * alike]
    own = {name_key(column.name): column for column in survey.columns if alike}
    for column in template.columns:
        mine = own.get(name_key(column.name)) or Column(name="", kind="empty")
        values += [mine.empty, *_raw(mine.moments, len(column.moments))]
        values += [mine.categories.get(name, 0) for name in column.categories]
    if labels := template.labels:
        told = (survey.labels if alike else None) or LabelSurvey(form=labels.form)
        spellings = {value_key(name): name for name in labels.counts}
        counts: Counter[str] = Counter()
        for name, number in told.counts.items():
            counts[name if name in labels.counts else spellings.get(value_key(name), "")] += number
        values += [*_raw(told.moments, len(labels.moments)), *(counts[name] for name in labels.counts)]
    return {"survey": Part.of_reals(values, _MAGNITUDE)}


def filled(template: Survey, total: Mapping[str, Part], devices: int) -> Survey:
    values = iter(total["survey"].reals)
    if next(values) != devices:
        raise MalformedError("the masks did not cancel")
    fields = template.model_dump()
    fields["samples"] = round(next(values))
    for column in fields["columns"]:
        column["empty"], column["moments"] = (
            round(next(values)),
            [_moments(values) for _ in column["moments"]],
        )
        column["categories"] = _counts(column["categories"], values, keep_zeros=False)
    if labels := fields["labels"]:
        labels["moments"] = [_moments(values) for _ in labels["moments"]]
        labels["counts"] = _counts(labels["counts"], values, keep_zeros=True)
    try:
        return Survey.model_validate(fields)
    except ValidationError:
        raise MalformedError("its counts are impossible") from None


def _raw(moments: Sequence[Moments], length: int) -> Iterator[Fraction]:
    """Exact, so that a large mean does not drown the spread."""
    for one in [*moments, *[Moments()] * length][:length]:
        count, mean = Fraction(one.count), Fraction(one.mean)
        yield from (count, count * mean, Fraction(one.squares) + count * mean**2)


def _moments(values: Iterator[Fraction]) -> dict[str, float]:
    count, total, squares = next(values), next(values), next(values)
    mean = total / (count or 1)
    return {"count": round(count), "mean": float(mean), "squares": max(0.0, float(squares - total * mean))}


def _counts(names: Mapping[str, int], values: Iterator[Fraction], keep_zeros: bool) -> dict[str, int]:
    return {name: count for name in names if (count := round(next(values))) or keep_zeros}
