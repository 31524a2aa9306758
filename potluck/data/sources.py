"""From what a person typed to the samples that it names."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path

from potluck.data import fashion_mnist
from potluck.data.dataset import Dataset
from potluck.data.idx import is_idx, labels_beside, read_idx
from potluck.data.npz import read_npz
from potluck.errors import PotluckError, first_line
from potluck.text import printable, suggest

_NAMED = {f"dataset:fashion-mnist/{split}": split for split in fashion_mnist.SPLITS}


def locate(source: str, base: Path) -> list[Path]:
    """The files that make up the data. `read_dataset` takes the first."""
    if source.startswith("dataset:"):
        if source not in _NAMED:
            raise PotluckError(f'there is no "{source}". {suggest(source, _NAMED)}')
        path = fashion_mnist.find(_NAMED[source])
    elif "://" in source:
        raise PotluckError(f"{source} is a URL. Download it, and give the path of the file.")
    else:
        path = base / Path(source).expanduser()
        if not path.exists():  # a job file written on Windows
            path = base / source.replace("\\", "/") if "\\" in source else path
    if path.is_dir():
        raise PotluckError(f"{path} is a folder. Name an .npz file, or an IDX file of images.")
    if not path.is_file():
        raise PotluckError(f"{printable(str(path))} does not exist. Check the path.")
    try:
        return [path, labels_beside(path)] if _format(path) == "idx" else [path]
    except PotluckError as error:
        raise PotluckError(f"{path}: {error}") from None


def read_dataset(path: Path) -> Dataset:
    try:
        return read_idx(path) if _format(path) == "idx" else read_npz(path)
    except PotluckError as error:
        raise PotluckError(f"{path.name}: {error}") from None
    except MemoryError:
        raise PotluckError(f"{path.name} does not fit in memory. Use a part of it.") from None
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise PotluckError(
            f"{path.name} cannot be read: {first_line(error)}. Copy or save it again."
        ) from None


def _format(path: Path) -> str:
    if path.suffix.lower() == ".npz":
        return "npz"
    if is_idx(path):
        return "idx"
    raise PotluckError("this format cannot be read. Give an .npz file that holds x and y, or an IDX file.")
