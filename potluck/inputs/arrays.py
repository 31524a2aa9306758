"""Samples that are one array each. Image files become such arrays."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Iterator, Literal, Optional, Sequence, Tuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from potluck.data.arrays import as_samples
from potluck.data.dataset import Dataset
from potluck.data.images import Picture, UnreadableImageError, decode
from potluck.data.source import Losses, Part, Source
from potluck.data.survey import Level, Survey
from potluck.data.surveying import Range, labels_of
from potluck.errors import Code, PotluckError
from potluck.inputs.base import Inputs, Queries, RawForm, Reading, numbered, wrong_kind
from potluck.inputs.targets import Targets
from potluck.inputs.transform import Transform

Shape = Tuple[int, ...]


def arranged(shape: Shape) -> Shape:
    """A sample's shape as the built-in models take it: images have their channels first."""
    if len(shape) == 2:
        return (1, *shape)
    if len(shape) == 3 and shape[2] <= 4 < shape[0]:
        return (shape[2], shape[0], shape[1])
    return shape


def _transformed(shape: Shape, transform: Transform, colour: bool) -> Shape:
    if len(shape := arranged(shape)) != 3:
        if transform.spatial:
            raise PotluckError(f"[data] transform needs images, and a sample has shape {list(shape)}.")
        return shape
    size, channels = transform.resize or shape[1:], shape[0]
    if transform.crop and any(cropped > side for cropped, side in zip(transform.crop, size)):
        raise PotluckError(
            f"[data] transform: crop is larger than the images, {size[0]}x{size[1]}. Add resize."
        )
    if channels in (1, 3):
        channels = 3 if colour else 1 if transform.grey else channels
    return (channels, *(transform.crop or size))


def _as_picture(sample: Any, number: int) -> Picture:
    if isinstance(sample, Image.Image):
        return Picture(f"sample {number}", sample)
    return sample if isinstance(sample, Picture) else Picture(str(sample), Path(sample))


class ArrayInputs(Inputs):
    kind: Literal["arrays"] = "arrays"
    shape: Shape  # after the transform
    stored_shape: Optional[Shape] = None
    transform: Optional[Transform] = None
    image_size: Optional[Tuple[int, int]] = None  # that files are read at, if it is not the model's
    bicubic: bool = False
    colour: bool = False  # the model needs three channels
    level: Optional[Level] = None
    # An owner's own model may take samples just as they are stored, or as whole numbers.
    as_stored: bool = False
    whole_numbers: bool = False

    @classmethod
    def fit(cls, survey: Survey, transform: Transform | None, colour: bool, bicubic: bool) -> ArrayInputs:
        asked = transform or Transform()
        if survey.level == "unit" and max(asked.mean or [0]) > 1:
            raise PotluckError(
                "[data] transform: mean is above 1, and pixels have been divided by 255 by then. Divide "
                "mean and std by 255."
            )
        shape = _transformed(survey.shape, asked, colour)
        size = asked.resize or arranged(survey.shape)[1:]
        return cls(
            shape=shape,
            stored_shape=survey.shape if survey.kind == "arrays" else None,
            transform=transform,
            image_size=(size[0], size[1]) if asked.resize or asked.crop else None,
            bicubic=bicubic,
            colour=colour,
            level=survey.level,
        )

    @property
    def model_shape(self) -> Shape:
        return self.shape

    @property
    def tensor_shape(self) -> Shape:
        return (self.shape[0], *self.image_size) if self.image_size else self.shape

    @property
    def raw_forms(self) -> tuple[RawForm, ...]:
        shape = arranged(self.shape)
        return ("image",) if len(shape) == 3 and shape[0] in (1, 3) else ()

    def describe(self) -> str:
        return f"samples of shape {list(self.shape)}"

    def example(self, samples: int, targets: Targets) -> Dataset:
        shape = self.stored_shape or self.tensor_shape
        return Dataset(np.ones((samples, *shape), np.float32), targets.example(samples))

    def samples(self, source: Source, reading: Reading) -> Iterator[Dataset]:
        losses, values = Losses(source.skipped), Range()
        for part in source.parts():
            if source.kind == "images":
                x, kept = self._pictures(part, losses)
            else:
                x = self._array(source, part)
                kept = list(range(len(x)))
            if kept:
                values.add(x)
                yield Dataset(x, reading.targets.encode(part.y, len(part.x))[kept])
        losses.check()
        if {values.level, self.level} == {"unit", "wide"}:
            ours, theirs = ("0 to 255", "0 to 1") if self.level == "unit" else ("0 to 1", "0 to 255")
            raise PotluckError(
                f"its pixels reach the model as {ours}, and the job's as {theirs}. Save both in the same "
                "way: "
                "uint8 is divided by 255, and floats are not.",
                Code.WRONG_SCALE,
            )

    def queries(self, source: Source, reading: Reading) -> Iterator[Queries]:
        done = 0
        for part in source.parts():
            if source.kind == "images":
                yield Queries(self._pictures(part, None)[0], [picture.name for picture in part.x])
            else:
                x = self._array(source, part, any_size=True)
                yield Queries(x.astype(np.float32) if self.level == "wide" else x, numbered(done, len(x)))
            done += len(part.x)

    def source_of(self, samples: Sequence[Any]) -> Source:
        files = [isinstance(sample, (str, os.PathLike, Image.Image, Picture)) for sample in samples]
        if all(files):
            pictures = [_as_picture(sample, number) for number, sample in enumerate(samples)]
            return Source("images", lambda: (Part(pictures[n : n + 32]) for n in range(0, len(pictures), 32)))
        if any(files) or any(isinstance(sample, dict) for sample in samples):
            raise PotluckError("this model takes arrays, or else images. Give samples of one kind.")
        arrays = [as_samples(np.asarray(sample)[None], number) for number, sample in enumerate(samples)]
        alike = len({(array.shape, array.dtype) for array in arrays}) == 1
        return Source("arrays", lambda: map(Part, [np.concatenate(arrays)] if alike else arrays))

    def of_tensor(self, x: NDArray[Any], reading: Reading) -> list[NDArray[Any]]:
        source = Source("arrays", lambda: iter([Part(as_samples(x))]))
        return [some.x for some in self.queries(source, reading)]

    def _array(self, source: Source, part: Part, any_size: bool = False) -> NDArray[Any]:
        if source.kind == "text":
            raise wrong_kind(source, "arrays or images")
        x = part.x
        if source.kind == "table":
            x = as_samples(np.concatenate([x.numbers(name) for name in source.columns], axis=1))
        transform, shape = self.transform or Transform(), x.shape[1:]
        if any_size and self.image_size:
            transform = transform.model_copy(update={"resize": list(self.image_size)})
        if (shape if self.as_stored else _transformed(shape, transform, self.colour)) != self.shape:
            problem = f"its samples have shape {list(shape)}, and the model takes {list(self.shape)}."
            raise PotluckError(problem, Code.WRONG_SHAPE, *shape)
        return np.asarray(x)

    def _pictures(self, part: Part, losses: Losses | None) -> tuple[NDArray[Any], list[int]]:
        shape = arranged(self.shape)
        if not self.raw_forms:
            raise PotluckError(f"it holds images, and the model takes {self.describe()}.", Code.WRONG_KIND)
        size, grey = (
            self.image_size or (shape[1], shape[2]),
            shape[0] == 1 or bool(self.transform and self.transform.grey),
        )
        decoded = {}
        for place, (picture, label) in enumerate(zip(part.x, labels_of(part))):
            trouble = None
            try:
                decoded[place] = decode(picture, size, grey, self.bicubic)
            except UnreadableImageError as error:
                trouble = error
            if losses is not None:
                losses.note(picture.name, label, trouble)
            elif trouble:
                raise PotluckError(f"{picture.name} cannot be read: {trouble}.")
        x = np.stack(list(decoded.values())) if decoded else np.zeros((0, *shape), np.uint8)
        if self.as_stored and shape != self.shape:
            x = x[:, 0] if len(self.shape) == 2 else np.ascontiguousarray(x.transpose(0, 2, 3, 1))
        return x, list(decoded)
