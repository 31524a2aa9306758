"""The part of a job that a worker needs. It travels as JSON."""

from __future__ import annotations

from pathlib import Path
from typing import List, Literal, Optional, Tuple

from pydantic import ValidationError

from potluck.data.reading import Reading, Tokenize
from potluck.errors import Code, PotluckError
from potluck.job.spec import CompressionSpec, ModelSpec, Table, TrainSpec, Transform


def arranged(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A sample's shape as the built-in models take it: images have their channels first."""
    if len(shape) == 2:
        return (1, *shape)
    if len(shape) == 3 and shape[2] <= 4 < shape[0]:
        return (shape[2], shape[0], shape[1])
    return shape


def transformed(shape: tuple[int, ...], model: ModelSpec, transform: Transform | None) -> tuple[int, ...]:
    """The shape in which a stored sample reaches the model."""
    shape, transform = arranged(shape), transform or Transform()
    if len(shape) != 3:
        if transform.spatial:
            raise PotluckError(f"[data] transform needs images, and a sample has shape {list(shape)}.")
        return shape
    size, channels = transform.resize or shape[1:], shape[0]
    if transform.crop and any(cropped > side for cropped, side in zip(transform.crop, size)):
        raise PotluckError(
            f"[data] transform: crop is larger than the images, {size[0]}x{size[1]}. Add resize."
        )
    if channels in (1, 3):
        channels = 3 if model.kind == "torchvision" else 1 if transform.grey else channels
    return (channels, *(transform.crop or size))


class Recipe(Table):
    format: Literal[1]
    model: ModelSpec
    # Of one sample as the model takes it, after the transform.
    input_shape: Tuple[int, ...]
    # The model's outputs: one for each class, or for each value of a regression.
    classes: int
    seed: int
    train: TrainSpec
    compression: CompressionSpec
    # The name that devices offer their data under; None for served data.
    local: Optional[str] = None
    keep_residual: bool = True
    # The share of its local data that a device scores the model on, and does not train on.
    holdout: Optional[float] = None
    class_names: Optional[List[str]] = None
    label: Optional[str] = None
    columns: Optional[List[str]] = None
    transform: Optional[Transform] = None
    # The size that image files are read at, if it is not the model's.
    image_size: Optional[Tuple[int, int]] = None
    # An owner's own model may take samples just as they are stored, or as whole numbers.
    as_stored: bool = False
    whole_numbers: bool = False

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
                f'this version does not understand the setting "{key}". Upgrade Potluck.', Code.NEEDS_UPGRADE
            ) from None

    def misfit(self, shape: tuple[int, ...], classes: int) -> PotluckError | None:
        """Why data of that shape, with that many classes, cannot be used."""
        if self.train.targets == "tokens":
            return None
        if (shape if self.as_stored else transformed(shape, self.model, self.transform)) != self.input_shape:
            return PotluckError(
                f"its samples have shape {list(shape)}, and the model takes {list(self.input_shape)}",
                Code.WRONG_SHAPE,
                *shape,
            )
        if self.train.targets == "numbers" and classes != self.classes:
            return PotluckError(
                f"each of its labels has {classes} values, and the model gives {self.classes}",
                Code.WRONG_LABEL_SIZE,
            )
        if classes > self.classes:
            return PotluckError(
                f"it has the label {classes - 1}, and the model's classes are 0 to {self.classes - 1}",
                Code.UNKNOWN_CLASS,
            )
        return None

    def reading(self, scratch: Path, tokenize: Tokenize | None) -> Reading:
        """How a device reads its own data, so that it matches everyone else's."""
        shape = arranged(self.input_shape)
        return Reading(
            self.train.targets,
            self.label,
            self.columns,
            self.class_names,
            numbered=self.class_names is None,
            size=self.image_size or ((shape[1], shape[2]) if len(shape) == 3 else None),
            grey=shape[0] == 1 or bool(self.transform and self.transform.grey),
            tokenize=tokenize,
            sequence_length=shape[0],
            scratch=scratch,
        )
