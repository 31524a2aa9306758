"""The IDX format of MNIST and its relatives: a file of images, and one of labels beside it."""

from __future__ import annotations

import gzip
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from potluck.data.dataset import Dataset
from potluck.errors import PotluckError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(path: Path) -> bool:
    return "idx" in path.name.lower() or "ubyte" in path.name.lower()


def labels_beside(images: Path) -> Path:
    if "images" not in images.name:
        raise PotluckError("name the IDX file of images, such as train-images-idx3-ubyte.gz.")
    name = images.name.replace("images", "labels").replace("idx3", "idx1").replace("idx4", "idx1")
    plain = name[:-3] if name.endswith(".gz") else name
    for candidate in (name, plain, f"{plain}.gz"):
        if images.with_name(candidate).is_file():
            return images.with_name(candidate)
    raise PotluckError(f"its labels are missing. Put {name} beside it.")


def read_idx(images: Path) -> Dataset:
    return Dataset.checked(_array(images), _array(labels_beside(images)))


def _array(path: Path) -> NDArray[Any]:
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    if (
        len(content) < 4
        or content[:2] != b"\0\0"
        or content[2] not in _TYPES
        or len(content) < 4 + 4 * content[3]
    ):
        raise PotluckError(f"{path.name} is not an IDX file. Download it again.")
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    start, dtype = 4 + 4 * len(shape), np.dtype(_TYPES[content[2]])
    if len(content) - start != math.prod(shape) * dtype.itemsize:
        raise PotluckError(f"{path.name} is not as long as its shape {list(shape)} needs. Download it again.")
    return np.frombuffer(content, dtype, offset=start).reshape(shape).copy()
