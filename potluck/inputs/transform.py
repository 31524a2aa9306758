"""What a job's `[data] transform` may ask for."""

from __future__ import annotations

from typing import List, Optional

from pydantic import BeforeValidator, Field
from typing_extensions import Annotated

from potluck.frozen import Frozen


def _pair(value: object) -> object:
    return [value, value] if isinstance(value, int) else value


def _list(value: object) -> object:
    return [value] if isinstance(value, (int, float)) else value


def _or_usual(usual: float) -> BeforeValidator:
    return BeforeValidator(lambda value: usual if value is True else None if value is False else value)


Side = Annotated[int, Field(gt=0, le=4096)]
Size = Annotated[List[Side], BeforeValidator(_pair), Field(min_length=2, max_length=2)]
Share = Annotated[float, Field(gt=0, le=1)]


class Transform(Frozen):
    resize: Optional[Size] = None
    crop: Optional[Size] = None
    flip: bool = False
    grey: bool = False
    mean: Optional[Annotated[List[float], BeforeValidator(_list), Field(min_length=1)]] = None
    std: Optional[
        Annotated[List[Annotated[float, Field(gt=0)]], BeforeValidator(_list), Field(min_length=1)]
    ] = None
    resized_crop: Annotated[Optional[Share], _or_usual(0.35)] = None  # the least share of the area
    colour: Annotated[Optional[Share], _or_usual(0.2)] = None
    rotation: Annotated[Optional[Annotated[float, Field(gt=0, le=180)]], _or_usual(15.0)] = None  # degrees

    @property
    def spatial(self) -> bool:
        return bool(self.resize or self.crop or self.flip or self.grey or self.distorts)

    @property
    def distorts(self) -> bool:
        return bool(self.resized_crop or self.colour or self.rotation)
