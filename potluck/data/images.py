"""Decodes labelled images, wherever they are kept, to one size."""

from __future__ import annotations

import io
import itertools
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, Iterable, Iterator, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from potluck.data.dataset import CHUNK_BYTES
from potluck.data.reading import Part, Reading
from potluck.errors import PotluckError, first_line
from potluck.text import printable

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
# No decoder is installed for these. They count as skipped, so that nobody thinks them used.
UNREADABLE = (".heic", ".heif", ".avif", ".cr2", ".nef", ".dng")
# Pillow knows more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_LOOKED_AT = 64
_LARGEST_KEPT, _USUAL_SIDE = 512, 224


class Picture(NamedTuple):
    name: str
    content: Path | bytes
    label: str | float


def read_pictures(pictures: Iterable[Picture], reading: Reading) -> Iterator[Part]:
    reading.found("images")
    pictures = iter(pictures)
    first = list(itertools.islice(pictures, _LOOKED_AT))
    size = reading.size = reading.size or _usual_size(first)
    pictures, step = itertools.chain(first, pictures), max(1, CHUNK_BYTES // (3 * size[0] * size[1]))
    read, skipped = 0, reading.skipped
    while group := list(itertools.islice(pictures, step)):
        decoded = [(x, p.label) for p in group if (x := _decode(p, size, reading)) is not None]
        if decoded:
            read += len(decoded)
            yield Part(np.stack([x for x, _ in decoded]), np.array([label for _, label in decoded]))
    if reading.skipped > skipped and not read:
        raise PotluckError(f"none of its images can be read, such as {reading.first_skipped}.")


def _open(picture: Picture) -> Image.Image:
    content = io.BytesIO(picture.content) if isinstance(picture.content, bytes) else picture.content
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of size: twice that size is an error
        return Image.open(content, formats=_FORMATS)


def _usual_size(pictures: list[Picture]) -> tuple[int, int]:
    sizes: Counter[tuple[int, int]] = Counter()
    for picture in pictures:
        try:
            with _open(picture) as image:
                sizes[image.height, image.width] += 1
        except Exception:  # it is counted when its turn comes
            continue
    for size, number in sizes.most_common(1):
        if 2 * number > sum(sizes.values()) and max(size) <= _LARGEST_KEPT:
            return size
    return _USUAL_SIDE, _USUAL_SIDE


def _decode(picture: Picture, size: tuple[int, int], reading: Reading) -> NDArray[Any] | None:
    if reading.survey:
        return np.empty(0, np.uint8)
    try:
        with _open(picture) as opened:
            opened.draft(None, (2 * max(size), 2 * max(size)))  # a large JPEG decodes faster when small
            image = _opaque(ImageOps.exif_transpose(opened) or opened).convert("L" if reading.grey else "RGB")
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        unknown = isinstance(error, UnidentifiedImageError)
        reading.skip(
            printable(picture.name, 120), "not a known kind of image" if unknown else first_line(error)
        )
        return None
    if image.size != size[::-1]:
        image = ImageOps.fit(image, size[::-1], Image.Resampling.BILINEAR)
        reading.resized += 1
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def _opaque(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16 bits, which a plain conversion would clip to white
        return Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
