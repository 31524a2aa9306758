"""The part of a job that a worker needs. It travels as JSON."""

from __future__ import annotations

from typing import Literal, Optional, Tuple

from pydantic import ValidationError
from typing_extensions import get_args

from potluck.errors import PotluckError
from potluck.job.spec import CompressionSpec, ModelName, ModelSpec, Table, TrainSpec

_ON_THE_WIRE = ("none", "int8", "lowrank", "topk")
FEATURES = (
    "recipe:1",
    *(f"model:{name}" for name in get_args(ModelName)),
    *(f"codec:{name}" for name in _ON_THE_WIRE),
)


def features_for(model: ModelSpec) -> frozenset[str]:
    """The codecs here are the only ones that either side may use in the job, whatever its policy."""
    return frozenset({"recipe:1", f"model:{model.name}", *(f"codec:{name}" for name in _ON_THE_WIRE)})


def arranged(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A sample's shape as the built-in models take it: images have their channels first."""
    if len(shape) == 2:
        return (1, *shape)
    if len(shape) == 3 and shape[2] <= 4 < shape[0]:
        return (shape[2], shape[0], shape[1])
    return shape


class Recipe(Table):
    format: Literal[1]
    model: ModelSpec
    input_shape: Tuple[int, ...]
    classes: int
    seed: int
    train: TrainSpec
    compression: CompressionSpec
    # The name that devices offer their data under; None for served data.
    local: Optional[str] = None
    keep_residual: bool = True
    # The share of its local data that a device scores the model on, and does not train on.
    holdout: Optional[float] = None

    def dump(self) -> str:
        # Leaving defaults out lets an older agent run every job that uses none of the newer keys.
        return self.model_dump_json(exclude_defaults=True)

    @classmethod
    def parse(cls, text: str) -> Recipe:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            key = ".".join(str(part) for part in error.errors()[0]["loc"])
            raise PotluckError(
                f'this version does not understand the setting "{key}". Upgrade Potluck.'
            ) from None

    def misfit(self, shape: tuple[int, ...], classes: int) -> str | None:
        """Why data of that shape, with that many classes, cannot be used."""
        if arranged(shape) != self.input_shape:
            return f"its samples have shape {list(shape)}, and the model takes {list(self.input_shape)}"
        if classes > self.classes:
            return f"it has the label {classes - 1}, and the model's classes are 0 to {self.classes - 1}"
        return None
