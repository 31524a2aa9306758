"""Which of a table's columns is the label, and which are the model's inputs."""

from __future__ import annotations

from collections import Counter
from typing import Sequence

from potluck.data.labels import listed
from potluck.data.reading import Reading, name_key, tidy
from potluck.errors import Code, PotluckError
from potluck.text import printable

USUAL_LABELS = ("label", "labels", "class", "target", "y")
# What pandas calls the row numbers that it saved along.
_INDEXES = ("", "unnamed: 0", "__index_level_0__")


def find_column(header: Sequence[str], name: str, code: Code = Code.MISSING_COLUMN, *numbers: int) -> int:
    keys = [name_key(column) for column in header]
    if name_key(name) not in keys:
        raise PotluckError(
            f'it has no column "{printable(name, 60)}". Its columns are {listed(header)}.', code, *numbers
        )
    return keys.index(name_key(name))


def find_label(header: Sequence[str], textual: Sequence[int], reading: Reading) -> int | None:
    """`textual` are the columns that hold no numbers. Only a survey can do without a label."""
    keys = [name_key(column) for column in header]
    for key, times in Counter(key for key in keys if key).most_common(1):
        if times > 1:
            raise PotluckError(f'it has {times} columns named "{printable(key, 60)}". Rename all but one.')
    if reading.label:
        return find_column(header, reading.label, Code.NO_LABEL_COLUMN)
    candidates = [keys.index(name) for name in USUAL_LABELS if name in keys][:1] or textual
    if len(candidates) == 1:
        reading.label = tidy(header[candidates[0]])
        return candidates[0]
    if reading.survey:
        return None
    raise PotluckError(
        f"which column is the label? Name one of {listed(header)} with [data] label, or with --label.",
        Code.NO_LABEL_COLUMN,
    )


def find_inputs(header: Sequence[str], label: int | None, reading: Reading) -> list[int]:
    if reading.columns is None:
        reading.columns = [
            tidy(name)
            for place, name in enumerate(header)
            if place != label and name_key(name) not in _INDEXES
        ]
    if reading.survey:
        return []
    places = {name_key(name): place for place, name in enumerate(header)}
    inputs = [
        places.get(name_key(name)) or find_column(header, name, Code.MISSING_COLUMN, number)
        for number, name in enumerate(reading.columns)
    ]
    if label in inputs:
        raise PotluckError("[data] columns lists the label. A model must not see it, so take it out.")
    if not inputs:
        raise PotluckError("it has no column beside the label. Check its separator.")
    return inputs
