"""A survey in two parts: its names, which the coordinator sees, and its counts and sums, which are masked."""

from __future__ import annotations

from collections import Counter
from fractions import Fraction
from typing import Iterator, Mapping, Sequence

from pydantic import ValidationError

from potluck.data.names import name_key, value_key
from potluck.data.survey import Column, LabelSurvey, Moments, Survey
from potluck.errors import MalformedError
from potluck.job.quantities import FEWEST_MACHINES
from potluck.secure.vectors import Part, Vector

_MAGNITUDE = 250


def outline(survey: Survey) -> Survey:
    """Each name counts 1, so merged outlines say how many devices have it."""
    columns = [
        column.model_copy(
            update={
                "empty": 0,
                "moments": [Moments()] * len(column.moments),
                "categories": _ticked(column.categories),
            }
        )
        for column in survey.columns
    ]
    if labels := survey.labels:
        blank = {
            "counts": _ticked(labels.counts),
            "moments": [Moments()] * len(labels.moments),
        }
        labels = labels.model_copy(update=blank)
    return survey.model_copy(update={"samples": 1, "columns": columns, "labels": labels})


def sums_of(survey: Survey, template: Survey) -> Vector:
    """Laid out as the merged outlines are. The count of a name that few devices have would not be hidden."""
    values: list[float | Fraction] = [1, survey.samples]
    own = {name_key(column.name): column for column in survey.columns}
    for column in template.columns:
        mine = own.get(name_key(column.name)) or Column(name="", kind="empty")
        values += [mine.empty, *_raw(mine.moments, len(column.moments))]
        values += [mine.categories.get(name, 0) for name in _common(column.categories)]
    if labels := template.labels:
        told = survey.labels or LabelSurvey(form=labels.form)
        spellings = {value_key(name): name for name in labels.counts}
        counts: Counter[str] = Counter()
        for name, number in told.counts.items():
            counts[name if name in labels.counts else spellings.get(value_key(name), "")] += number
        values += [
            *_raw(told.moments, len(labels.moments)),
            *(counts[name] for name in _common(labels.counts)),
        ]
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
        column["categories"] = _counts(column["categories"], values, fields["samples"])
    if labels := fields["labels"]:
        labels["moments"] = [_moments(values) for _ in labels["moments"]]
        labels["counts"] = _counts(labels["counts"], values, fields["samples"])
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


def _ticked(counts: Mapping[str, int]) -> dict[str, int]:
    """In the names' own order, since that of a survey says which are commonest."""
    return {name: min(1, counts[name]) for name in sorted(counts)}


def _common(holders: Mapping[str, int]) -> list[str]:
    return [name for name, devices in holders.items() if devices >= FEWEST_MACHINES]


def _counts(holders: Mapping[str, int], values: Iterator[Fraction], samples: int) -> dict[str, int]:
    """The other names share the samples that are left."""
    known = {name: round(next(values)) for name in _common(holders)}
    others = sum(devices for name, devices in holders.items() if name not in known)
    each = max(1, (samples - sum(known.values())) // max(1, others))
    return {name: known.get(name, each * devices) for name, devices in holders.items()}
