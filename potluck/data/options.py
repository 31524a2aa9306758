"""What a job says about how its data is to be read."""

from __future__ import annotations

from typing import List, Literal, Optional

from potluck.frozen import Frozen

# What a sample's label is: one class, any number of classes, some numbers, or nothing at all.
LabelForm = Literal["classes", "sets", "numbers", "none"]


class Options(Frozen):
    """What is None follows from the data."""

    form: Optional[LabelForm] = None
    label: Optional[List[str]] = None
    classes: Optional[List[str]] = None
    columns: Optional[List[str]] = None
    ignore: List[str] = []
    categorical: List[str] = []
    header: Optional[List[str]] = None
    time: Optional[str] = None
    series: List[str] = []
    expected: List[str] = []  # a fitted job's columns, by which a header is known
    # The model reads text, so a table's columns are not measured.
    text: bool = False

    @property
    def named_columns(self) -> list[str]:
        time = [self.time] if self.time else []
        return [
            *(self.label or ()),
            *(self.columns or ()),
            *self.ignore,
            *self.categorical,
            *self.series,
            *time,
        ]
