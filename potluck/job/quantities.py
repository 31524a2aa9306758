"""The kinds of number in a job's settings."""

from __future__ import annotations

from pydantic import BeforeValidator, Field
from typing_extensions import Annotated

from potluck.errors import PotluckError
from potluck.units import parse_duration


def _seconds(value: object) -> object:
    try:
        return parse_duration(value) if isinstance(value, str) else value
    except PotluckError as error:
        raise ValueError(str(error)) from None


Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=1e9)]
Count = Annotated[int, Field(gt=0, le=1_000_000_000)]
Positive = Annotated[float, Field(gt=0)]

FEWEST_MACHINES = 3  # in a secure sum: of two, either could take its own values from it
