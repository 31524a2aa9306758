"""Decodes image files to one size."""

from __future__ import annotations

import functools
import io
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from potluck.errors import PotluckError, first_line

_READABLE = "jpg jpeg jfif png bmp gif tif tiff webp ppm pgm heic heif hif avif"
# No decoder is installed for these. They count as images, so that nobody thinks them used.
_SUFFIXES = tuple(f".{suffix}" for suffix in f"{_READABLE} cr2 cr3 nef arw dng jxl".split())
# Pillow knows more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "HEIF", "AVIF")
_ORIENTATION, _ON_ITS_SIDE = 0x0112, (5, 6, 7, 8)


class Picture(NamedTuple):
    name: str
    content: Path | bytes | Image.Image


class UnreadableImageError(PotluckError):
    pass


def is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def size_of(picture: Picture) -> tuple[int, int]:
    """Its height and width as it is shown. No pixel is decoded."""
    try:
        with open_image(picture) as image:
            turned = image.getexif().get(_ORIENTATION) in _ON_ITS_SIDE and image.format != "TIFF"
            return (image.width, image.height) if turned else (image.height, image.width)
    except Exception as error:
        raise _unreadable(error) from None


def decode(picture: Picture, size: tuple[int, int], grey: bool, bicubic: bool = False) -> NDArray[np.uint8]:
    """With its channels first. It is scaled to cover the size, and what sticks out is cut off."""
    try:
        with open_image(picture) as opened:
            opened.draft(None, (2 * max(size), 2 * max(size)))  # a large JPEG decodes faster when small
            image = _opaque(ImageOps.exif_transpose(opened) or opened).convert("L" if grey else "RGB")
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        raise _unreadable(error) from None
    if image.size != size[::-1]:
        image = ImageOps.fit(
            image, size[::-1], Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
        )
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def _unreadable(error: Exception) -> UnreadableImageError:
    unknown = isinstance(error, UnidentifiedImageError)
    return UnreadableImageError("not a known kind of image" if unknown else first_line(error))


@functools.lru_cache(maxsize=1)
def _formats() -> list[str]:
    import pi_heif

    pi_heif.register_heif_opener()
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def open_image(picture: Picture) -> Image.Image:
    if isinstance(picture.content, Image.Image):
        return picture.content.copy()
    content: Any = picture.content
    if isinstance(content, bytes) or content.suffix.lower() in (".tif", ".tiff"):
        # Given its name, Pillow maps a TIFF that is on its side with the wrong width.
        content = io.BytesIO(content if isinstance(content, bytes) else content.read_bytes())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of size: twice that size is an error
        return Image.open(content, formats=_formats())


def _opaque(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # a plain conversion would clip these to black or white
        return Image.fromarray(_as_bytes(np.asarray(image), image.mode))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def _as_bytes(values: NDArray[Any], mode: str) -> NDArray[np.uint8]:
    """Floats and 32-bit numbers state no range, so it is the least of the usual ones that holds them."""
    lowest, highest = values.min(), values.max()
    ranges = [65535] if mode.startswith("I;16") else [1.01, 255, 65535] if mode == "F" else [255, 65535]
    if not (lowest >= -0.01 and highest <= ranges[-1]):
        raise ValueError("its values are negative, not finite or over 65,535")
    white = int(next(top for top in ranges if highest <= top))
    scaled = values.astype(np.int64) >> 8 if white == 65535 else np.rint(values * (255 / white))
    return np.asarray(scaled.clip(0, 255), np.uint8)
